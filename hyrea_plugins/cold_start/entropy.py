"""Scores each step by its mean next-token entropy under the starting model. Line 4 of the paper's Algorithm 1."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from ..errors import HyReaError
from ..utils.padding import pad_rows
from .selection import TokenRange

if TYPE_CHECKING:
    from transformers import PreTrainedModel

BATCH_TOKENS = 8192
LOGITS_PER_CHUNK = 1 << 26
CPU_CACHE_FLOATS = 1 << 18  # a softmax over this many logits stays in a CPU's cache


@torch.no_grad()
def step_entropies(
    model: PreTrainedModel,
    rows: Sequence[Sequence[int]],
    steps: Sequence[Sequence[TokenRange]],
    device: torch.device,
    report_progress: Callable[[int], object] = lambda row_count: None,
) -> np.ndarray:
    """The score of every step, row after row, in nats. `steps[i]` holds the steps of `rows[i]`, from left to right.

    A step's score is the mean entropy of the distributions that predict its tokens, with the true text as input.
    """
    scores: list[list[float]] = [[] for _ in rows]
    lengths = {row: row_steps[-1][1] for row, row_steps in enumerate(steps) if row_steps}
    report_progress(len(rows) - len(lengths))
    for batch in batches_by_length(lengths):
        scored_ranges = [(steps[row][0][0], lengths[row]) for row in batch]
        entropies = _token_entropies(model, [rows[row] for row in batch], scored_ranges, device)
        for row, (first_token, _), row_entropies in zip(batch, scored_ranges, entropies, strict=True):
            scores[row] = [row_entropies[start - first_token : end - first_token].mean() for start, end in steps[row]]
        report_progress(len(batch))
    return np.array([score for row_scores in scores for score in row_scores], dtype=np.float32)


def batches_by_length(lengths: Mapping[int, int]) -> Iterator[list[int]]:
    """Groups the rows, longest first, so that no batch has more than `BATCH_TOKENS` tokens with its padding."""
    remaining = sorted(lengths, key=lambda row: -lengths[row])
    while remaining:
        batch_size = max(1, BATCH_TOKENS // lengths[remaining[0]])
        yield remaining[:batch_size]
        del remaining[:batch_size]


def _token_entropies(
    model: PreTrainedModel, rows: Sequence[Sequence[int]], ranges: Sequence[TokenRange], device: torch.device
) -> list[np.ndarray]:
    """For each row, the entropy of the prediction of each token in that row's range."""
    input_ids, _ = pad_rows([row[: end - 1] for row, (_, end) in zip(rows, ranges, strict=True)])
    # Attention is causal and the padding is on the right, so no mask is needed.
    hidden = model.get_decoder()(input_ids=input_ids.to(device), use_cache=False).last_hidden_state
    predicting = torch.cat([hidden[row, start - 1 : end - 1] for row, (start, end) in enumerate(ranges)])

    lm_head = model.get_output_embeddings()
    chunk_length = max(1, LOGITS_PER_CHUNK // model.config.vocab_size)
    entropies = torch.cat([_entropy(lm_head(chunk)) for chunk in predicting.split(chunk_length)]).cpu()
    if not entropies.isfinite().all():
        raise HyReaError("The starting model's predictions are not finite, so its steps cannot be ranked.")
    return [row.numpy() for row in entropies.split([end - start for start, end in ranges])]


def _entropy(logits: torch.Tensor) -> torch.Tensor:
    """From [tokens, vocabulary] to [tokens]."""
    chunk_length = max(1, CPU_CACHE_FLOATS // logits.shape[1]) if logits.is_cpu else len(logits)
    sums = []
    for chunk in logits.split(chunk_length):
        log_probs = chunk.log_softmax(-1, dtype=torch.float32)
        sums.append(log_probs.exp().mul_(log_probs).sum(-1))
    return -torch.cat(sums)
