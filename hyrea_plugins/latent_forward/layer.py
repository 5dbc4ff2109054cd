"""Runs one Llama, Qwen2 or Qwen3 decoder layer for one round, with the layer's own weights.

A training step launches each operation once per round, so this does the stock layer's arithmetic in fewer operations.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import nn
from torch.nn.functional import rms_norm

from .attention import Attention
from .plan import Round
from .regather import regather_in_backward
from .shared_grad import AppendKeyValues, SharedLinear
from .supported_models import has_stock_forward

if TYPE_CHECKING:
    from transformers.models.llama.modeling_llama import LlamaDecoderLayer, LlamaRMSNorm

# For each group of projections that share an input, their weights as the previous round passed them on.
SharedWeights = dict[tuple[nn.Module, ...], Sequence[torch.Tensor]]


@dataclass(frozen=True)
class RoundContext:
    """What all layers share in a round."""

    round: Round
    attend: Attention
    cos: torch.Tensor  # [tokens, 1, head_dim], for RoPE
    signed_sin: torch.Tensor  # the same shape, with its first half negated
    dtype: torch.dtype  # in which matrix products run


@dataclass(frozen=True)
class LayerState:
    """What a layer passes on to itself in the next round."""

    cache: torch.Tensor  # [all tokens, 2 * key-value heads, head_dim]: the keys' heads, then the values'
    weights: SharedWeights


def run_layer(
    layer: LlamaDecoderLayer, hidden: torch.Tensor, context: RoundContext, state: LayerState, is_checkpointed: bool
) -> tuple[torch.Tensor, LayerState]:
    """Returns the layer's output, [tokens, hidden] like its input, and its state for the next round.

    `is_checkpointed` says that gradient checkpointing drops whatever this call saves for the backward.
    """
    attention = layer.self_attn
    mlp = layer.mlp
    dtype = context.dtype
    weights = dict(state.weights)  # a copy, since gradient checkpointing calls this again with the same state

    inputs = apply_norm(layer.input_layernorm, hidden).to(dtype)
    projections = _project(inputs, (attention.q_proj, attention.k_proj, attention.v_proj), weights, dtype)
    query, key, value = (projection.view(len(inputs), -1, attention.head_dim) for projection in projections)
    if hasattr(attention, "q_norm"):  # Qwen3
        query = apply_norm(attention.q_norm, query)
        key = apply_norm(attention.k_norm, key)
    query, key = _apply_rope(query, key, context)

    new_key_values = torch.cat([key, value.to(dtype)], dim=1)
    key_indices = context.round.key_indices
    key_values, cache = AppendKeyValues.apply(new_key_values, state.cache, context.round.tokens, key_indices)
    keys, values = key_values.chunk(2, dim=1)
    dropout = attention.attention_dropout if attention.training else 0.0
    with nullcontext() if is_checkpointed else regather_in_backward(key_values, cache, key_indices, len(hidden)):
        attended = context.attend(query, keys, values, dropout)
    (attention_output,) = _project(attended.flatten(1), (attention.o_proj,), weights, dtype)
    hidden = hidden + attention_output

    inputs = apply_norm(layer.post_attention_layernorm, hidden).to(dtype)
    gate, up = _project(inputs, (mlp.gate_proj, mlp.up_proj), weights, dtype)
    (mlp_output,) = _project(mlp.act_fn(gate) * up, (mlp.down_proj,), weights, dtype)
    return hidden + mlp_output, LayerState(cache, weights)


def apply_norm(norm: LlamaRMSNorm, hidden: torch.Tensor) -> torch.Tensor:
    """Uses torch's fused RMSNorm, unless the module has hooks or other code."""
    if not has_stock_forward(norm) or _is_modified(norm):
        return norm(hidden)
    return rms_norm(hidden.to(norm.weight.dtype), norm.weight.shape, norm.weight, norm.variance_epsilon)


def _apply_rope(query: torch.Tensor, key: torch.Tensor, context: RoundContext) -> Sequence[torch.Tensor]:
    """Rotates the queries and the keys together. With the sign in `signed_sin`, `rotate_half` is a roll."""
    heads = torch.cat([query, key], dim=1)
    half = heads.shape[-1] // 2
    rotated = torch.addcmul(heads * context.cos, heads.roll(half, -1), context.signed_sin)
    return rotated.to(context.dtype).split_with_sizes([query.shape[1], key.shape[1]], dim=1)


def _project(
    inputs: torch.Tensor, modules: tuple[nn.Linear, ...], weights: SharedWeights, dtype: torch.dtype
) -> Sequence[torch.Tensor]:
    """Each module's output. Plain linear layers share one autograd call, which updates `weights` for the next round.

    A module with an adapter, a hook or frozen weights is simply called.
    """
    shared = weights.get(modules)
    if shared is None:
        if not all(map(_is_plain_linear, modules)):
            return [module(inputs) for module in modules]
        shared = [module.weight.to(dtype) for module in modules]
    biases = [module.bias for module in modules]
    results = SharedLinear.apply(inputs.to(dtype), *shared, *biases)
    weights[modules] = results[len(modules) :]
    return results[: len(modules)]


def _is_plain_linear(module: nn.Module) -> bool:
    return type(module) is nn.Linear and not _is_modified(module) and module.weight.requires_grad


def _is_modified(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))
