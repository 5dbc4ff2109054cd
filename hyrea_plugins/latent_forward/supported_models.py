"""Which models `layer.py` reproduces. Any other is refused, since its gradient would be wrong with no error."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import nn

from ..errors import HyReaError

if TYPE_CHECKING:
    from transformers import PretrainedConfig

MODEL_TYPES = ("llama", "qwen2", "qwen3")
_MODELING_MODULES = {f"transformers.models.{name}.modeling_{name}" for name in MODEL_TYPES}


def check_model_config(config: PretrainedConfig) -> None:
    """Refuses a model whose result depends on more than full causal attention at fixed positions."""
    if config.model_type not in MODEL_TYPES:
        raise HyReaError(f"HyRea supports the model types {', '.join(MODEL_TYPES)}, not {config.model_type}.")
    if "sliding_attention" in (getattr(config, "layer_types", None) or ()):
        raise HyReaError("HyRea cannot reproduce sliding-window attention. Use a model without use_sliding_window.")
    if not getattr(config, "is_causal", True):
        raise HyReaError("HyRea needs causal attention, but this model's config has is_causal: false.")
    rope = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
    rope_type = rope.get("rope_type", rope.get("type"))
    if rope_type in ("dynamic", "longrope"):
        raise HyReaError(
            f"HyRea cannot reproduce {rope_type} RoPE scaling, which changes with the length of the batch."
        )


def check_layer(layer: nn.Module) -> None:
    """Refuses a decoder layer that has been given other code, since `run_layer` would not run that code."""
    for module in (layer, layer.get_submodule("self_attn"), layer.get_submodule("mlp")):
        if not has_stock_forward(module):
            raise HyReaError(
                f"HyRea cannot reproduce {type(module).__name__}: its forward is custom code, or another library has "
                "replaced it. Load the model with transformers' own classes, on one device."
            )


def has_stock_forward(module: nn.Module) -> bool:
    """Whether the module's `forward` is the one that transformers ships for a supported model."""
    return getattr(module.forward, "__module__", None) in _MODELING_MODULES and "forward" not in vars(module)
