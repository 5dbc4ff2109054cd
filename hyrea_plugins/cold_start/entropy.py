"""Scores each step by its mean next-token entropy under the starting model."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from ..errors import HyReaError
from ..utils.padding import pad_rows
from .curriculum import TokenRange

BATCH_TOKENS = 8192
LOGITS_PER_CHUNK = 1 << 26
CPU_CACHE_FLOATS = 1 << 18


@torch.no_grad()
def step_entropies(
    model: Any,
    rows: Sequence[Sequence[int]],
    steps: Sequence[Sequence[TokenRange]],
    device: torch.device,
    advance: Callable[[int], object] = lambda rows: None,
) -> np.ndarray:
    """Teacher-forced, in nats. A step's score is over the distributions that predict its tokens."""
    scores: list[list[float]] = [[] for _ in rows]
    ends = {index: ranges[-1][1] for index, ranges in enumerate(steps) if ranges}
    head, size = model.get_output_embeddings(), max(1, LOGITS_PER_CHUNK // model.config.vocab_size)
    advance(len(rows) - len(ends))
    for batch in batches_by_length(ends):
        input_ids, _ = pad_rows([rows[index][: ends[index] - 1] for index in batch])  # causal, so no mask is needed
        hidden = model.get_decoder()(input_ids=input_ids.to(device), use_cache=False).last_hidden_state
        wanted = torch.cat([hidden[row, steps[index][0][0] - 1 : ends[index] - 1] for row, index in enumerate(batch)])
        entropy = torch.cat([_entropy(head(chunk)) for chunk in wanted.split(size)]).cpu().numpy()
        if not np.isfinite(entropy).all():
            raise HyReaError("The starting model's predictions are not finite, so its steps cannot be ranked.")
        done = 0
        for index in batch:
            shift = done - steps[index][0][0]
            scores[index] = [entropy[start + shift : end + shift].mean() for start, end in steps[index]]
            done = ends[index] + shift
        advance(len(batch))
    return np.array([score for row in scores for score in row], dtype=np.float32)


def _entropy(logits: torch.Tensor) -> torch.Tensor:
    rows = max(1, CPU_CACHE_FLOATS // logits.shape[1]) if logits.is_cpu else len(logits)
    log_probs = (part.log_softmax(-1, dtype=torch.float32) for part in logits.split(rows))
    return -torch.cat([part.exp().mul_(part).sum(-1) for part in log_probs])


def batches_by_length(lengths: dict[int, int]) -> Iterator[list[int]]:
    longest_first = sorted(lengths, key=lambda index: -lengths[index])
    while longest_first:
        count = max(1, BATCH_TOKENS // lengths[longest_first[0]])
        yield longest_first[:count]
        del longest_first[:count]
