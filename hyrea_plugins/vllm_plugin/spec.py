"""Tells an engine with a HyRea checkpoint from any other."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..method.spec import Spec, find_spec

if TYPE_CHECKING:
    from vllm.config import VllmConfig


def engine_spec(vllm_config: VllmConfig) -> Spec | None:
    """The markers of the engine's model. It is None for an ordinary model, and for a config with no model."""
    return find_spec(getattr(vllm_config.model_config, "hf_config", None))
