"""The benchmarks' model, and their way of timing."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
from transformers import Qwen2Config, Qwen2ForCausalLM

from hyrea_plugins.spec import Spec

SPEC = Spec(start_id=1, latent_id=2, end_id=3)
VOCABULARY = 9830


def make_model() -> Any:
    """A fifth of SmolLM2-135M's layers and vocabulary, at its width, with random weights."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
    config = Qwen2Config(vocab_size=VOCABULARY, num_hidden_layers=6, max_position_embeddings=2048, **sizes)
    return Qwen2ForCausalLM(config)


def best_seconds(jobs: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """The jobs take turns, so that a slow spell of the machine hits them alike. The first turn warms up."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(1 + repeats):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            seconds[name].append(time.perf_counter() - start)
    return {name: min(times[1:]) for name, times in seconds.items()}
