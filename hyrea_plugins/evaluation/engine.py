"""What evaluation asks of an engine, and which engine it gets."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import NamedTuple, Protocol

import torch

from ..errors import HyReaError
from ..hook import in_cpu_mode
from .model import EvaluatedModel
from .settings import Resources, Settings, SoftThinking


class Request(NamedTuple):
    prompt: list[int]
    max_tokens: int
    seed: int
    is_traced: bool


class Response(NamedTuple):
    ids: list[int]
    top: list[dict[int, float]] | None  # for each position, the likeliest tokens' logits, up to a constant


class Engine(Protocol):
    def generate(self, requests: Sequence[Request], settings: Settings) -> Iterator[tuple[int, Response]]:
        """Yields each request's index and response as it finishes."""

    def close(self) -> None: ...


def choose_engine(wanted: str | None, mode: str) -> str:
    can_run = find_spec("vllm") is not None and (in_cpu_mode() or torch.cuda.is_available())
    if wanted == "vllm" and mode == "soft":
        raise HyReaError("Soft Thinking runs on transformers only. Leave --engine out.")
    if wanted == "vllm" and not can_run:
        raise HyReaError("--engine vllm needs vLLM, and either a GPU or HYREA_DEVICE=cpu.")
    return wanted or ("vllm" if can_run and mode != "soft" else "transformers")


def choose_dtype(wanted: str | None) -> str:
    return wanted or ("bfloat16" if torch.cuda.is_available() else "float32")


def read_settings(options: Namespace, mode: str) -> Settings:
    soft = SoftThinking(options.soft_top_n, options.soft_entropy, options.soft_steps) if mode == "soft" else None
    engine, dtype = choose_engine(options.engine, mode), choose_dtype(options.dtype)
    return Settings(engine, dtype, mode, options.max_tokens, options.temperature, options.top_p, options.seed, soft)


def read_resources(options: Namespace, modes: Sequence[Settings]) -> Resources:
    if options.tensor_parallel_size > 1 and all(each.engine != "vllm" for each in modes):
        raise HyReaError("--tensor-parallel-size needs vLLM, but this would run on transformers. Try --engine vllm.")
    return Resources(options.tensor_parallel_size, options.gpu_memory_utilization, options.batch_size)


def start_engine(subject: EvaluatedModel, settings: Settings, resources: Resources, length: int) -> Engine:
    """No prompt and its response take more than `length` tokens."""
    if settings.engine == "vllm":
        from .vllm_engine import VllmEngine

        return VllmEngine(subject, settings.dtype, resources, length)
    from .transformers_engine import TransformersEngine

    return TransformersEngine(subject, settings.dtype, resources.batch_size or 16)
