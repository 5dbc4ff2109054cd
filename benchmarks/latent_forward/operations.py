"""Counts the operations that a training step's decoder would launch on a GPU, at Qwen2.5-7B's shape, with no GPU.

The tensors are on torch's meta device, so nothing is computed. Both sides get one FlashAttention call for each
attention. Views are not counted. Rounds call torch's RMSNorm, which is one CUDA kernel each way in torch 2.11 and
several in 2.8. The meta device always has the latter, so LayerNorm stands in for the former.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from unittest import mock

import torch
from torch import nn
from transformers import AttentionInterface

from benchmarks.support.models import QWEN_7B, SPEC, make_batch, make_model
from hyrea_plugins.latent_forward import attention, layer, rounds
from hyrea_plugins.latent_forward.plan import Plan, make_plan
from tests.support.meter import Meter

if TYPE_CHECKING:
    from transformers import PreTrainedModel

META = torch.device("meta")
ROW_COUNT = 8
LENGTH = 1024


def stock_flash_attention(
    module: nn.Module, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *args: Any, **kwargs: Any
) -> tuple[torch.Tensor, None]:
    """An attention function for transformers that makes one FlashAttention call."""
    output, *_ = torch.ops.aten._flash_attention_forward(
        query.transpose(1, 2),
        key.transpose(1, 2),
        value.transpose(1, 2),
        cum_seq_q=None,
        cum_seq_k=None,
        max_q=LENGTH,
        max_k=LENGTH,
        dropout_p=0,
        is_causal=True,
        return_debug_mask=False,
    )
    return output, None


def fused_norm(hidden: torch.Tensor, shape: Sequence[int], weight: torch.Tensor, epsilon: float) -> torch.Tensor:
    """Stands in for a fused RMSNorm: it is one operation each way."""
    return nn.functional.layer_norm(hidden, shape, weight, eps=epsilon)


def count_stock(decoder: PreTrainedModel, embeddings: torch.Tensor) -> int:
    """The operations in the stock decoder's forward and backward. `embeddings` is [batch, length, hidden]."""
    decoder.zero_grad()
    with Meter() as meter:
        output = decoder(inputs_embeds=embeddings, attention_mask={"full_attention": None}, use_cache=False)
        output.last_hidden_state.sum().backward()
    return meter.operations.total()


def count_rounds(
    decoder: PreTrainedModel, embeddings: torch.Tensor, plan: Plan, norm: Callable[..., torch.Tensor]
) -> int:
    """The operations in the rounds' forward and backward, with `norm` as RMSNorm. `embeddings` is [tokens, hidden]."""
    decoder.zero_grad()
    with (
        mock.patch.object(rounds, "choose_attention", return_value=partial(attention.flash_attention, device=META)),
        mock.patch.object(layer, "rms_norm", norm),
        Meter() as meter,
    ):
        rounds.run_rounds(decoder, embeddings, plan).hidden.sum().backward()
    return meter.operations.total()


def main() -> None:
    decoder = make_model(QWEN_7B, "meta").train().model
    AttentionInterface.register("counted", stock_flash_attention)
    decoder.config._attn_implementation = "counted"
    batch = make_batch(ROW_COUNT, LENGTH)
    plan = make_plan(batch["input_ids"] == SPEC.latent_id, batch["attention_mask"].bool(), META)
    shape = (ROW_COUNT, LENGTH, decoder.config.hidden_size)
    embeddings = torch.empty(shape, dtype=decoder.dtype, device=META, requires_grad=True)
    packed_embeddings = embeddings.flatten(0, 1)

    print("Checkpointing  Stock  HyRea / stock, fused norm  HyRea / stock, plain norm")
    for checkpointing in (False, True):
        if checkpointing:
            decoder.gradient_checkpointing_enable()
        stock = count_stock(decoder, embeddings)
        fused = count_rounds(decoder, packed_embeddings, plan, fused_norm)
        plain = count_rounds(decoder, packed_embeddings, plan, nn.functional.rms_norm)
        print(f"{checkpointing!s:13}{stock:7}{fused / stock:27.2f}{plain / stock:27.2f}")


if __name__ == "__main__":
    main()
