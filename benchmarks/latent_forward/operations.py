"""Counts the operations that a step's decoder would launch on a GPU, at Qwen2.5-7B's shape, with no GPU.

The tensors are on torch's meta device, so nothing is computed. Both sides get one FlashAttention call for each
attention. Views are not counted. Rounds call torch's RMSNorm, which is one CUDA kernel each way in torch 2.11 and
several in 2.8. The meta device always has the latter, so LayerNorm stands in for the former.
"""

from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from transformers import AttentionInterface

from benchmarks.support.common import QWEN_7B, SPEC, make_batch, make_model
from hyrea_plugins.latent_forward import attention, layer
from hyrea_plugins.latent_forward import rounds as forward
from hyrea_plugins.latent_forward.plan import make_plan
from tests.support.meter import Meter

META = torch.device("meta")
ROWS, LENGTH = 8, 1024


def flash_attention(module: Any, *tensors: Any, **kwargs: Any) -> tuple[torch.Tensor, None]:
    query, key, value = (each.transpose(1, 2) for each in tensors[:3])
    output, *_ = torch.ops.aten._flash_attention_forward(query, key, value, None, None, LENGTH, LENGTH, 0, True, False)
    return output, None


def fused_norm(hidden: torch.Tensor, shape: Any, weight: torch.Tensor, epsilon: float) -> torch.Tensor:
    return torch.nn.functional.layer_norm(hidden, shape, weight, eps=epsilon)


def count(decoder: Any, hidden: Any) -> int:
    decoder.zero_grad()
    with Meter() as meter:
        hidden().sum().backward()
    return meter.operations.total()


def main() -> None:
    decoder = make_model(QWEN_7B, "meta").train().model
    AttentionInterface.register("counted", flash_attention)
    decoder.config._attn_implementation = "counted"
    ids = make_batch(ROWS, LENGTH)["input_ids"]
    plan = make_plan(ids == SPEC.latent_id, ids >= 0, META)
    inputs = torch.empty(ROWS, LENGTH, decoder.config.hidden_size, dtype=decoder.dtype, device=META, requires_grad=True)
    mask, packed, kernel = {"full_attention": None}, inputs.flatten(0, 1), partial(attention.varlen, device=META)
    print("Checkpointing  Stock  HyRea / stock, fused norm  HyRea / stock, plain norm")
    for checkpointing in (False, True):
        if checkpointing:
            decoder.gradient_checkpointing_enable()
        stock = count(decoder, lambda: decoder(inputs_embeds=inputs, attention_mask=mask, use_cache=False)[0])
        line = f"{checkpointing!s:13}{stock:7}"
        for norm in (fused_norm, layer.rms_norm):
            with patch.object(forward, "choose_kernel", lambda *_: kernel), patch.object(layer, "rms_norm", norm):
                line += f"{count(decoder, lambda: forward.run_rounds(decoder, packed, plan)[0]) / stock:27.2f}"
        print(line)


if __name__ == "__main__":
    main()
