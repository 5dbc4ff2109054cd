"""Scores each step by its mean next-token entropy under the starting model."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from tqdm import tqdm

from .cache import cached_file
from .curriculum import Range
from .errors import HyReaError
from .examples import pad_rows

CACHE_VERSION = 1
BLOCK_ROWS = 1024  # the unit of caching, and all that a rank ever waits for another to finish
BATCH_TOKENS = 8192
LOGITS_PER_CHUNK = 1 << 26


def score_dataset(model: Any, dataset: Any, show_progress: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Returns (scores, starts) on every rank: row i's steps score `scores[starts[i] : starts[i + 1]]`.

    Rows have `input_ids` and `steps`. Ranks take turns at blocks of rows and exchange the scores, so they need not
    share a disk.
    """
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    folder = f"entropy/v{CACHE_VERSION}/{_fingerprint(model)}"
    blocks: list[Any] = []
    with tqdm(total=len(dataset), desc="Scoring entropy", unit="row", disable=not show_progress) as progress:
        for first in range(0, len(dataset), ranks * BLOCK_ROWS):
            start = first + rank * BLOCK_ROWS
            block = dataset[start : start + BLOCK_ROWS]
            own = _cached_scores(model, folder, block["input_ids"], block["steps"]), list(map(len, block["steps"]))
            everyones = [own] * ranks
            if ranks > 1:
                dist.all_gather_object(everyones, own)
            blocks += everyones
            progress.update(min(ranks * BLOCK_ROWS, len(dataset) - first))
    counts = [count for _, block_counts in blocks for count in block_counts]
    return np.concatenate([scores for scores, _ in blocks]), np.cumsum([0, *counts])


@torch.no_grad()
def step_entropies(model: Any, rows: Sequence[Sequence[int]], steps: Sequence[Sequence[Range]]) -> np.ndarray:
    """Teacher-forced, in nats. A step's score is over the distributions that predict its tokens."""
    scores: list[list[float]] = [[] for _ in rows]
    ends = {index: ranges[-1][1] for index, ranges in enumerate(steps) if ranges}
    head, size = model.get_output_embeddings(), max(1, LOGITS_PER_CHUNK // model.config.vocab_size)
    for batch in _batches_by_length(ends):
        input_ids, _ = pad_rows([rows[index][: ends[index] - 1] for index in batch])  # causal, so no mask is needed
        hidden = model.get_decoder()(input_ids=input_ids.to(model.device), use_cache=False).last_hidden_state
        wanted = torch.cat([hidden[row, steps[index][0][0] - 1 : ends[index] - 1] for row, index in enumerate(batch)])
        entropy = torch.cat([_entropy(head(chunk)) for chunk in wanted.split(size)]).cpu().numpy()
        if not np.isfinite(entropy).all():
            raise HyReaError("The starting model's predictions are not finite, so its steps cannot be ranked.")
        done = 0
        for index in batch:
            shift = done - steps[index][0][0]
            scores[index] = [entropy[start + shift : end + shift].mean() for start, end in steps[index]]
            done = ends[index] + shift
    return np.array([score for row in scores for score in row], dtype=np.float32)


def _entropy(logits: torch.Tensor) -> torch.Tensor:
    log_probs = logits.log_softmax(-1, dtype=torch.float32)
    return -log_probs.exp().mul_(log_probs).sum(-1)


def _batches_by_length(lengths: dict[int, int]) -> Iterator[list[int]]:
    longest_first = sorted(lengths, key=lambda index: -lengths[index])
    while longest_first:
        count = max(1, BATCH_TOKENS // lengths[longest_first[0]])
        yield longest_first[:count]
        del longest_first[:count]


def _cached_scores(model: Any, folder: str, rows: list[list[int]], steps: list[list[Range]]) -> np.ndarray:
    """Token ids stand for the tokenizer, the template and the data at once."""
    digest = hashlib.sha256(json.dumps([rows, steps]).encode()).hexdigest()
    return np.load(
        cached_file(f"{folder}/{digest}.npy", lambda path: np.save(path, step_entropies(model, rows, steps)))
    )


def _fingerprint(model: Any) -> str:
    """Row-by-row checksums of the weights' bits, taken on the device, and the settings that change the output."""
    names = ("model_type", "num_attention_heads", "hidden_act", "rms_norm_eps", "rope_theta", "rope_scaling")
    settings = [getattr(model.config, name, None) for name in names]
    digest = hashlib.sha256(json.dumps([*settings, torch.is_autocast_enabled(model.device.type)]).encode())
    for weight in model.parameters():
        bits = torch.atleast_2d(weight.detach()).view(torch.int16)
        for rows in bits.split(4096):
            digest.update(rows.sum(-1).cpu().numpy().tobytes())
    return digest.hexdigest()
