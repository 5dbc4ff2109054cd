"""Chooses an engine and its settings for this machine, and starts it."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

import torch

from ..errors import HyReaError
from ..hook import in_cpu_mode
from .settings import SAMPLES_TEMPERATURE, THINKING_MAX_TOKENS, Resources, Settings, SoftThinkingSettings

if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Sequence

    from .engine import Engine
    from .model import EvaluatedModel

TRANSFORMERS_BATCH_SIZE = 16


def choose_engine(requested: str | None, mode: str) -> str:
    """The requested engine, if it can run this mode here. With no request, vLLM is preferred."""
    vllm_can_run = find_spec("vllm") is not None and (in_cpu_mode() or torch.cuda.is_available())
    if requested == "vllm" and mode == "soft":
        raise HyReaError("Soft Thinking runs on transformers only. Leave --engine out.")
    if requested == "vllm" and not vllm_can_run:
        raise HyReaError("--engine vllm needs vLLM, and either a GPU or HYREA_DEVICE=cpu.")
    if requested:
        return requested
    return "vllm" if vllm_can_run and mode != "soft" else "transformers"


def default_dtype() -> str:
    return "bfloat16" if torch.cuda.is_available() else "float32"


def default_max_tokens(model: EvaluatedModel) -> int:
    if not model.thinks:
        return Settings.max_tokens
    return max(Settings.max_tokens, min(THINKING_MAX_TOKENS, model.context_length))


def choose_settings(options: Namespace, mode: str, model: EvaluatedModel, samples: int = 1) -> Settings:
    """One mode's settings, from a command's options and the defaults for this model and machine."""
    temperature = options.temperature
    if temperature is None:
        temperature = Settings.temperature if samples == 1 else SAMPLES_TEMPERATURE
    soft = None
    if mode == "soft":
        soft = SoftThinkingSettings(options.soft_top_n, options.soft_entropy, options.soft_steps)
    return Settings(
        engine=choose_engine(options.engine, mode),
        dtype=options.dtype or default_dtype(),
        mode=mode,
        max_tokens=options.max_tokens or default_max_tokens(model),
        temperature=temperature,
        top_p=options.top_p,
        seed=options.seed,
        soft=soft,
    )


def choose_resources(options: Namespace, settings_per_mode: Sequence[Settings]) -> Resources:
    """The resources that a command's options ask for. Several GPUs are refused if no mode would use them."""
    uses_vllm = any(settings.engine == "vllm" for settings in settings_per_mode)
    if options.tensor_parallel_size > 1 and not uses_vllm:
        raise HyReaError("--tensor-parallel-size needs vLLM, but this would run on transformers. Try --engine vllm.")
    return Resources(options.tensor_parallel_size, options.gpu_memory_utilization, options.batch_size)


def start_engine(model: EvaluatedModel, settings: Settings, resources: Resources, max_length: int) -> Engine:
    """Loads the model into the settings' engine. No prompt with its response may take more than `max_length` tokens."""
    if settings.engine == "vllm":
        from .vllm_engine import VllmEngine

        return VllmEngine(model, settings.dtype, resources, max_length)
    from .transformers_engine import TransformersEngine

    return TransformersEngine(model, settings.dtype, resources.batch_size or TRANSFORMERS_BATCH_SIZE)
