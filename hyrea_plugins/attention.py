"""Attention for one round of the training forward, plugged in through transformers' AttentionInterface."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from .errors import HyReaError

MODEL_TYPES = ("llama", "qwen2", "qwen3")
_EAGER = "hyrea_eager"


@dataclass(frozen=True)
class Layout:
    """Where a round's packed tokens sit once each of its rows is padded to a common length."""

    queries: torch.Tensor  # [rows, longest piece], indices into this round's tokens
    keys: torch.Tensor  # [rows, longest prefix], indices into the tokens of all rounds so far
    mask: torch.Tensor | None  # [rows, 1, longest piece, longest prefix]; None is plain causal attention
    outputs: torch.Tensor  # [tokens], indices into the flattened `queries`


@dataclass
class Round:
    layout: Layout
    earlier: tuple[dict[int, torch.Tensor], ...]  # per earlier round and layer, [tokens, kv heads, 2 * head size]
    needs_grad: bool
    # Filled by the forward, then taken away. A checkpointed layer holds this object, so keeping the layer's own
    # keys here would close a cycle through the autograd graph that Python cannot collect.
    produced: dict[int, torch.Tensor] | None


def check_model(config: Any) -> None:
    """Refuses a model whose result depends on more than full causal attention at fixed positions."""
    if config.model_type not in MODEL_TYPES:
        raise HyReaError(f"HyRea supports the model types {', '.join(MODEL_TYPES)}, not {config.model_type}.")
    if "sliding_attention" in (getattr(config, "layer_types", None) or ()):
        raise HyReaError("HyRea cannot reproduce sliding-window attention. Use a model without use_sliding_window.")
    rope = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
    if (kind := rope.get("rope_type", rope.get("type"))) in ("dynamic", "longrope"):
        raise HyReaError(f"HyRea cannot reproduce {kind} RoPE scaling, which changes with the length of the batch.")


def install_attention(config: Any) -> None:
    """Makes the model's attention function understand rounds. Any other call reaches the function as before."""
    check_model(config)
    if config._attn_implementation in ("eager", _EAGER, None):  # the one kind that transformers does not register
        AttentionMaskInterface.register(_EAGER, eager_mask)
        config._attn_implementation = _EAGER
    name = config._attn_implementation
    stock = ALL_ATTENTION_FUNCTIONS.get(name, _models_own_eager)
    if not isinstance(stock, _Dispatch):
        AttentionInterface.register(name, _Dispatch(stock))


def _models_own_eager(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
    return sys.modules[type(module).__module__].eager_attention_forward(module, *args, **kwargs)


@dataclass(frozen=True)
class _Dispatch:
    stock: Callable[..., Any]

    def __call__(self, *args: Any, hyrea_round: Round | None = None, **kwargs: Any) -> Any:
        if hyrea_round is None:
            return self.stock(*args, **kwargs)
        module, query, key, value = args[:4]
        return _attend(hyrea_round, module, query, key, value, kwargs["scaling"], kwargs["dropout"]), None


def _attend(
    this: Round, module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float, dropout: float
) -> torch.Tensor:
    """[1, heads, tokens, head size] in, [1, tokens, heads, head size] out."""
    own = torch.cat([key[0].transpose(0, 1), value[0].transpose(0, 1)], dim=-1)
    if this.produced is not None:
        if this.needs_grad and not torch.is_grad_enabled():
            raise HyReaError("Reentrant checkpointing would lose the gradient between rounds. Set use_reentrant=False.")
        this.produced[module.layer_idx] = own
    seen = torch.cat([*(layers[module.layer_idx] for layers in this.earlier), own]) if this.earlier else own
    keys, values = _padded(seen, this.layout.keys).chunk(2, dim=-1)
    queries = _padded(query[0].transpose(0, 1), this.layout.queries)
    output, _ = sdpa_attention_forward(module, queries, keys, values, this.layout.mask, dropout=dropout, scaling=scale)
    return output.flatten(0, 1).index_select(0, this.layout.outputs)[None]


def _padded(tokens: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """[tokens, heads, size] to [rows, heads, length, size]."""
    return tokens.index_select(0, index.flatten()).unflatten(0, index.shape).transpose(1, 2)
