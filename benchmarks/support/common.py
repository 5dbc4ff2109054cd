"""The benchmarks' models and batches, and their ways of measuring."""

import math
import random
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from hyrea_plugins.cold_start.curriculum import ColdStartOptions
from hyrea_plugins.cold_start.targets import collate, make_example
from hyrea_plugins.method.spec import Spec

SPEC = Spec(start_id=1, latent_id=2, end_id=3)
SPANS = 5
VOCABULARY = 9830
_NAMES = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
# A fifth of SmolLM2-135M's layers and vocabulary, at its width.
SMALL = dict(zip(_NAMES.split(), (VOCABULARY, 576, 1536, 6, 9, 3), strict=True))
QWEN_7B = dict(zip(_NAMES.split(), (152064, 3584, 18944, 28, 28, 4), strict=True))


def make_model(shape: Mapping[str, int] = SMALL, device: str = "cpu") -> Any:
    """With random weights: float32 on a CPU, and bfloat16 elsewhere."""
    torch.manual_seed(0)
    config = Qwen2Config(max_position_embeddings=2048, **shape)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(config, dtype=torch.float32 if device == "cpu" else torch.bfloat16)


def make_batch(rows: int, length: int) -> dict[str, torch.Tensor]:
    """Each row has its spans at random places after its first quarter. Every token is a target, as for stock."""
    generator, width, examples = random.Random(0), len(SPEC.span), []
    for _ in range(rows):
        ids = [generator.randrange(4, VOCABULARY) for _ in range(length)]
        starts = sorted(generator.sample(range(length // 4, length - width, width), SPANS))
        examples.append(make_example(ids, ids, [(at, at + width) for at in starts], SPEC, ColdStartOptions()))
    return collate(examples)


@torch.no_grad()
def set_start_bias(model: Any, bias: float, spec: Spec = SPEC) -> None:
    """The first hidden coordinate outweighs the rest, so the LM head's first column acts as a bias."""
    model.model.embed_tokens.weight[:, 0] = 20
    model.lm_head.weight[:, 0] = model.lm_head.weight[spec.start_id] = 0
    model.lm_head.weight[spec.start_id, 0] = bias


@torch.no_grad()
def find_start_bias(model: Any, prompts: torch.Tensor, length: int, spec: Spec = SPEC) -> float:
    set_start_bias(model, 0, spec)
    hidden = model.model(prompts[:2])[0].flatten(0, 1)
    odds = SPANS / (length - SPANS * len(spec.span))
    return float((model.lm_head(hidden).float().logsumexp(-1).mean() + math.log(odds)) / hidden[:, 0].mean())


def best_seconds(jobs: Mapping[str, Callable[[], object]], repeats: int, warm_up: bool = True) -> dict[str, float]:
    """The jobs take turns, so that a slow spell of the machine hits them alike."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(warm_up + repeats):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - start)
    return {name: min(times[warm_up:]) for name, times in seconds.items()}
