"""One round of one Llama, Qwen2 or Qwen3 decoder layer, on the layer's own modules.

A step pays for each operation once per round, so this does the stock layer's arithmetic in fewer operations.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import rms_norm

from .attention import Attend
from .plan import Round
from .shared_grad import Linear, Remember
from .supported_models import has_stock_forward


@dataclass(frozen=True)
class Context:
    """What all layers share in a round."""

    round: Round
    attend: Attend
    cos: torch.Tensor  # [tokens, 1, head size]
    sin: torch.Tensor  # the same, with its first half negated
    dtype: torch.dtype  # of matrix products


@dataclass(frozen=True)
class Carried:
    """What a layer hands to itself in the next round."""

    memory: torch.Tensor  # [all tokens, 2 * key heads, head size], keys and then values
    weights: dict[tuple[torch.nn.Module, ...], Sequence[torch.Tensor]]


def run_layer(layer: Any, hidden: torch.Tensor, context: Context, carried: Carried) -> tuple[torch.Tensor, Carried]:
    """`hidden` is [tokens, hidden]."""
    attention, mlp, weights = layer.self_attn, layer.mlp, dict(carried.weights)

    def project(inputs: torch.Tensor, *modules: Any) -> Sequence[torch.Tensor]:
        if (earlier := weights.get(modules)) is None:
            if not all(map(_is_plain, modules)):
                return [module(inputs) for module in modules]
            earlier = [module.weight.to(context.dtype) for module in modules]
        results = Linear.apply(inputs.to(context.dtype), *earlier, *[module.bias for module in modules])
        weights[modules] = results[len(modules) :]
        return results[: len(modules)]

    inputs = normalise(layer.input_layernorm, hidden).to(context.dtype)
    query, key, value = (
        each.view(each.shape[0], -1, attention.head_dim)
        for each in project(inputs, attention.q_proj, attention.k_proj, attention.v_proj)
    )
    if hasattr(attention, "q_norm"):
        query, key = normalise(attention.q_norm, query), normalise(attention.k_norm, key)
    both = torch.cat([query, key], dim=1)
    both = torch.addcmul(both * context.cos, both.roll(attention.head_dim // 2, -1), context.sin)  # RoPE
    query, key = both.to(context.dtype).split_with_sizes([query.shape[1], key.shape[1]], dim=1)
    own = torch.cat([key, value.to(context.dtype)], dim=1)
    seen, memory = Remember.apply(own, carried.memory, context.round.tokens, context.round.seen)
    keys, values = seen.chunk(2, dim=1)
    attended = context.attend(query, keys, values, attention.attention_dropout if attention.training else 0.0)
    hidden = hidden + project(attended.flatten(1), attention.o_proj)[0]

    inputs = normalise(layer.post_attention_layernorm, hidden).to(context.dtype)
    gate, up = project(inputs, mlp.gate_proj, mlp.up_proj)
    return hidden + project(mlp.act_fn(gate) * up, mlp.down_proj)[0], Carried(memory, weights)


def normalise(norm: Any, hidden: torch.Tensor) -> torch.Tensor:
    if not has_stock_forward(norm) or _is_modified(norm):
        return norm(hidden)
    return rms_norm(hidden.to(norm.weight.dtype), norm.weight.shape, norm.weight, norm.variance_epsilon)


def _is_plain(module: Any) -> bool:
    return type(module) is torch.nn.Linear and not _is_modified(module) and module.weight.requires_grad


def _is_modified(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))
