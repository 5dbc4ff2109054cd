"""Scores a whole dataset's steps, in cached blocks of rows that the ranks share out.

Scores travel between the ranks, so they need not share a disk. Each rank leaves all blocks in its own cache.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from tqdm import tqdm

from ..errors import HyReaError
from ..utils.cache import cache_path, cached_file
from .entropy import step_entropies

CACHE_VERSION = 1
BLOCK_ROWS = 512
_PATIENCE = timedelta(days=20)  # for another rank's one block; near the most that 32 bits of milliseconds hold


@dataclass(frozen=True)
class Entropies:
    scores: np.ndarray  # of all rows' steps
    starts: np.ndarray  # [rows + 1], into `scores`

    def of_row(self, row: int) -> list[float]:
        return self.scores[self.starts[row] : self.starts[row + 1]].tolist()


class Blocks:
    """A `datasets.Dataset` with the columns `input_ids` and `steps`, cut into blocks that are named by their content.

    Token ids stand for the tokenizer, the template and the data at once.
    """

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset.select_columns(["input_ids", "steps"])
        self.names: list[str] = []
        self.step_counts: list[np.ndarray] = []
        for table in self.dataset.with_format("arrow").iter(BLOCK_ROWS):
            ids, steps = (column.combine_chunks() for column in table.columns)
            parts = ids.value_lengths(), steps.value_lengths(), ids.flatten(), steps.flatten().flatten()
            self.names.append(hashlib.sha256(np.concatenate(parts).astype("<i4").tobytes()).hexdigest())
            self.step_counts.append(parts[1].to_numpy())
        self.fingerprint = hashlib.sha256("".join(self.names).encode()).hexdigest()


def score_blocks(
    blocks: Blocks, model_name: str, get_model: Callable[[], Any], device: torch.device, show_progress: bool = True
) -> Entropies:
    """Every rank calls this and gets all scores. `get_model` is called for each block that this rank must score."""
    files = [f"entropy/v{CACHE_VERSION}/{model_name}/{name}.npy" for name in blocks.names]
    found = {index: _read(file, blocks.step_counts[index].sum()) for index, file in enumerate(files)}
    scores = {index: values for index, values in found.items() if values is not None}

    with _exchange() as (rank, exchange):

        def share(own: dict[int, np.ndarray]) -> None:
            for theirs in exchange(own):
                for index in theirs.keys() - scores.keys():
                    scores[index] = theirs[index]
                    cached_file(files[index], partial(np.save, arr=theirs[index]))

        jobs, held = zip(*exchange(((model_name, blocks.fingerprint), set(scores))), strict=True)
        if len(set(jobs)) > 1:
            raise HyReaError("The ranks have read different data or different models. Give every node the same files.")
        lacking = set.union(*held) - set.intersection(*held) - set().union(*held[:rank])
        share({index: scores[index] for index in lacking & held[rank]})

        missing = [index for index in range(len(files)) if index not in scores]
        rows = len(blocks.dataset)
        done = sum(len(blocks.step_counts[index]) for index in scores)
        silent = not (show_progress and missing)
        with tqdm(total=rows, initial=done, desc="Scoring entropy", unit="row", disable=silent) as progress:
            for first in range(0, len(missing), len(held)):
                turn, own = missing[first : first + len(held)], {}
                for index in turn[rank : rank + 1]:
                    block = blocks.dataset[index * BLOCK_ROWS : (index + 1) * BLOCK_ROWS]
                    own[index] = step_entropies(
                        get_model(), block["input_ids"], block["steps"], device, progress.update
                    )
                share(own)
                progress.update(sum(len(blocks.step_counts[index]) for index in turn if index not in own))
    starts = np.concatenate([[0], *blocks.step_counts]).cumsum()
    return Entropies(np.concatenate([scores[index] for index in range(len(files))]), starts)


def _read(file: str, steps: int) -> np.ndarray | None:
    """A file that a power cut or a full disk has damaged is dropped, to be scored again."""
    path = cache_path(file)
    if not path.exists():
        return None
    try:
        if (scores := np.load(path)).shape == (steps,):
            return scores
    except (ValueError, EOFError, FileNotFoundError):
        pass
    path.unlink(missing_ok=True)
    return None


@contextmanager
def _exchange() -> Iterator[tuple[int, Callable[[Any], list[Any]]]]:
    """This rank, and an all-gather on a group of its own, to which the job's timeout does not apply."""
    if not dist.is_initialized() or dist.get_world_size() == 1:
        yield 0, lambda own: [own]
        return
    group = dist.new_group(timeout=_PATIENCE)

    def exchange(own: Any) -> list[Any]:
        everyones = [own] * dist.get_world_size()
        dist.all_gather_object(everyones, own, group=group)
        return everyones

    yield dist.get_rank(), exchange
    exchange(None)  # so that nobody goes on to wait, with the job's timeout, for a rank that is still writing
    dist.destroy_process_group(group)
