"""What evaluation asks of an engine, and which engine it gets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import NamedTuple, Protocol

import torch

from ..errors import HyReaError
from ..hook import on_cpu
from .subject import Subject

TOP_TOKENS = 50  # that a traced request keeps at each position


@dataclass(frozen=True)
class SoftThinking:
    top_n: int
    entropy: float
    steps: int


@dataclass(frozen=True)
class Settings:
    """These decide the responses, so results of different ones are never mixed."""

    engine: str
    dtype: str
    mode: str = "hybrid"
    max_tokens: int = 2048
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0
    soft: SoftThinking | None = None


@dataclass(frozen=True)
class Resources:
    """These decide the speed, and change responses by rounding at most."""

    tensor_parallel_size: int = 1
    gpu_memory_utilization: float = 0.9
    batch_size: int | None = None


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
    can_run = find_spec("vllm") is not None and (on_cpu() or torch.cuda.is_available())
    if wanted == "vllm" and mode == "soft":
        raise HyReaError("Soft Thinking runs on transformers only. Leave --engine out.")
    if wanted == "vllm" and not can_run:
        raise HyReaError("--engine vllm needs vLLM, and either a GPU or HYREA_DEVICE=cpu.")
    return wanted or ("vllm" if can_run and mode != "soft" else "transformers")


def choose_dtype(wanted: str | None) -> str:
    return wanted or ("bfloat16" if torch.cuda.is_available() else "float32")


def start_engine(subject: Subject, settings: Settings, resources: Resources, length: int) -> Engine:
    """No prompt and its response take more than `length` tokens."""
    if settings.engine == "vllm":
        from .on_vllm import VllmEngine

        return VllmEngine(subject, settings.dtype, resources, length)
    from .on_transformers import TransformersEngine

    return TransformersEngine(subject, settings.dtype, resources.batch_size or 16)
