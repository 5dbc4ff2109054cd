"""`hyrea eval --time`: how fast a model answers a benchmark's questions.

The timed responses are generated for this alone, with no trace and no grading. So the times do not depend on how much
of the run was stored already, or on which other benchmarks it shared its batches with.
"""

import platform
import time
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from statistics import median

import torch

from .engine import Engine, Request
from .engine_factory import TRANSFORMERS_BATCH_SIZE
from .settings import Resources, Settings

LATENCY_REQUESTS = 5
_BATCHES = 2
_MIN_BATCHED_REQUESTS = 64
_USUAL_BATCH_SIZES = {"vllm": 256, "transformers": TRANSFORMERS_BATCH_SIZE}
_WARM_UP_TOKENS = 8


def measure_timing(
    engine: Engine, requests: Sequence[Request], settings: Settings, resources: Resources
) -> dict[str, object]:
    """The value of `timing` in a run's summary. Two runs' times can be compared if their `conditions` are equal."""
    batch_size = resources.batch_size or _USUAL_BATCH_SIZES[settings.engine]
    batched = _spread_over(requests, max(_MIN_BATCHED_REQUESTS, _BATCHES * batch_size))
    warm_up = [request._replace(max_tokens=min(request.max_tokens, _WARM_UP_TOKENS)) for request in batched]
    _seconds_to_answer(engine, warm_up[:batch_size], settings)
    _seconds_to_answer(engine, warm_up[:1], settings)

    batched_seconds = _seconds_to_answer(engine, batched, settings)
    alone = _spread_over(requests, LATENCY_REQUESTS)
    return {
        "responses_per_second": len(batched) / batched_seconds,
        "latency": median(_seconds_to_answer(engine, [request], settings) for request in alone),  # in seconds
        "conditions": {
            "host": platform.node(),
            "device": torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu",
            "engine": f"{settings.engine} {version(settings.engine)}",
            "dtype": settings.dtype,
            **asdict(resources),
        },
    }


def _spread_over(requests: Sequence[Request], count: int) -> list[Request]:
    """`count` requests at even distances, which repeat if there are too few. Each gets a seed of its own."""
    return [requests[index * len(requests) // count]._replace(seed=index, is_traced=False) for index in range(count)]


def _seconds_to_answer(engine: Engine, requests: Sequence[Request], settings: Settings) -> float:
    start = time.perf_counter()
    list(engine.generate(requests, settings))
    return time.perf_counter() - start
