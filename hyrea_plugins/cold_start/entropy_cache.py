"""Scores a whole dataset's steps, in cached blocks of rows that the ranks take turns at.

The ranks send each other their scores, so they need not share a disk. Each rank leaves all blocks in its own cache.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from tqdm import tqdm

from ..errors import HyReaError
from ..utils.cache import cache_path, cached_file
from .entropy import step_entropies
from .ranks import Ranks, patient_ranks

if TYPE_CHECKING:
    from datasets import Dataset
    from transformers import PreTrainedModel

CACHE_VERSION = 1
BLOCK_ROWS = 512


@dataclass(frozen=True)
class Entropies:
    """The scores of a dataset's steps."""

    scores: np.ndarray  # all rows' steps, end to end
    row_starts: np.ndarray  # [rows + 1], into `scores`

    def of_row(self, row: int) -> list[float]:
        return self.scores[self.row_starts[row] : self.row_starts[row + 1]].tolist()


class Blocks:
    """A dataset with the columns `input_ids` and `steps`, cut into blocks that are named by a hash of their content.

    The token ids stand for the tokenizer, the template and the data at once.
    """

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset.select_columns(["input_ids", "steps"])
        self.hashes: list[str] = []
        self.step_counts: list[np.ndarray] = []  # for each block, the number of steps in each of its rows
        for block in self._dataset.with_format("arrow").iter(BLOCK_ROWS):
            input_ids, steps = (column.combine_chunks() for column in block.columns)
            content = [input_ids.value_lengths(), steps.value_lengths(), input_ids.flatten(), steps.flatten().flatten()]
            self.hashes.append(hashlib.sha256(np.concatenate(content).astype("<i4").tobytes()).hexdigest())
            self.step_counts.append(steps.value_lengths().to_numpy())
        self.fingerprint = hashlib.sha256("".join(self.hashes).encode()).hexdigest()

    def __len__(self) -> int:
        return len(self.hashes)

    def columns(self, block: int) -> dict[str, list]:
        return self._dataset[block * BLOCK_ROWS : (block + 1) * BLOCK_ROWS]

    def count_rows(self, blocks: list[int]) -> int:
        return sum(len(self.step_counts[block]) for block in blocks)


def score_blocks(
    blocks: Blocks,
    model_key: str,
    get_model: Callable[[], PreTrainedModel],
    device: torch.device,
    show_progress: bool = True,
) -> Entropies:
    """Every rank calls this and gets all scores. `get_model` is called only if this rank has a block to score.

    `model_key` names the model's folder in the cache.
    """
    cache = _BlockCache(blocks, model_key)
    with patient_ranks() as ranks:
        _share_cached_blocks(cache, ranks, job_key=(model_key, blocks.fingerprint))
        missing = [block for block in range(len(blocks)) if block not in cache.scores]
        cached_rows = blocks.count_rows(list(cache.scores))
        with tqdm(
            desc="Scoring entropy",
            unit="row",
            total=cached_rows + blocks.count_rows(missing),
            initial=cached_rows,
            disable=not (show_progress and missing),
        ) as progress:
            for turn_start in range(0, len(missing), ranks.world_size):
                turn = missing[turn_start : turn_start + ranks.world_size]  # one block for each rank
                scored_here = {}
                if ranks.rank < len(turn):
                    columns = blocks.columns(turn[ranks.rank])
                    scores = step_entropies(
                        get_model(), columns["input_ids"], columns["steps"], device, progress.update
                    )
                    scored_here[turn[ranks.rank]] = scores
                cache.add(ranks.all_gather(scored_here))
                progress.update(blocks.count_rows([block for block in turn if block not in scored_here]))
    all_scores = np.concatenate([cache.scores[block] for block in range(len(blocks))])
    return Entropies(all_scores, row_starts=np.concatenate([[0], *blocks.step_counts]).cumsum())


class _BlockCache:
    """The blocks that this rank has, in memory and on its disk."""

    def __init__(self, blocks: Blocks, model_key: str) -> None:
        self._files = [f"entropy/v{CACHE_VERSION}/{model_key}/{block_hash}.npy" for block_hash in blocks.hashes]
        self.scores: dict[int, np.ndarray] = {}
        for block, file in enumerate(self._files):
            scores = _read_scores(file, step_count=blocks.step_counts[block].sum())
            if scores is not None:
                self.scores[block] = scores

    def add(self, scores_from_each_rank: list[dict[int, np.ndarray]]) -> None:
        for received in scores_from_each_rank:
            for block in received.keys() - self.scores.keys():
                self.scores[block] = received[block]
                cached_file(self._files[block], partial(np.save, arr=received[block]))


def _share_cached_blocks(cache: _BlockCache, ranks: Ranks, job_key: tuple[str, str]) -> None:
    """Each block that only some ranks have is sent by the first of them."""
    if len(set(ranks.all_gather(job_key))) > 1:
        raise HyReaError("The ranks have read different data or different models. Give every node the same files.")
    blocks_by_rank = ranks.all_gather(set(cache.scores))
    on_all_ranks = set.intersection(*blocks_by_rank)
    on_earlier_ranks = set().union(*blocks_by_rank[: ranks.rank])
    to_send = cache.scores.keys() - on_all_ranks - on_earlier_ranks
    cache.add(ranks.all_gather({block: cache.scores[block] for block in to_send}))


def _read_scores(file: str, step_count: int) -> np.ndarray | None:
    """Returns None if the file is missing. One that a power cut or a full disk has damaged is deleted too."""
    path = cache_path(file)
    if not path.exists():
        return None
    try:
        scores = np.load(path)
        if scores.shape == (step_count,):
            return scores
    except (ValueError, EOFError, FileNotFoundError):
        pass
    path.unlink(missing_ok=True)
    return None
