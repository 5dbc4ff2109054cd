"""How responses are generated, with the defaults of the commands' options."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SoftThinking:
    top_n: int = 10
    entropy: float = 0.01
    steps: int = 256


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
