"""Which rows the cold start trains on at each stage. Lines 2 to 10 of the paper's Algorithm 1."""

import math
from bisect import bisect_left, bisect_right
from itertools import accumulate

import numpy as np

from ..errors import HyReaError
from .options import ColdStartOptions


class Schedule:
    """The whole curriculum as one sequence of (stage, row number), so that resuming needs only an index.

    The last stage has all rows, and each earlier one has `data_growth` of them fewer. A stage makes `epochs` passes
    over its rows, rounded up to whole updates. If `max_updates` is given, that is shared among the stages instead.
    """

    def __init__(
        self,
        row_count: int,
        options: ColdStartOptions,
        epochs: float,
        global_batch: int,
        seed: int,
        max_updates: int | None = None,
    ) -> None:
        self.seed = seed
        self.global_batch = global_batch
        growth = options.data_growth
        shares = [max(growth, 1 - growth * (options.last_stage - stage)) for stage in range(options.last_stage + 1)]
        self.stage_rows = [max(1, round(share * row_count)) for share in shares]
        if max_updates is None:
            self.stage_updates = [max(1, math.ceil(epochs * rows / global_batch)) for rows in self.stage_rows]
        else:
            self.stage_updates = _share_updates(max_updates, shares)
        self.stage_ends = list(accumulate(self.stage_updates))  # the number of updates done when each stage ends

        self._stage_starts = [0] + [updates * global_batch for updates in self.stage_ends]
        self._joining_order = np.random.default_rng(seed).permutation(row_count)  # a stage's rows are a prefix of this
        self._last_shuffle: tuple[tuple[int, int], np.ndarray] | None = None

    def __len__(self) -> int:
        return self._stage_starts[-1]

    def __getitem__(self, index: int) -> tuple[int, int]:
        if not 0 <= index < len(self):
            raise IndexError(index)
        stage = bisect_right(self._stage_starts, index) - 1
        epoch, index_in_epoch = divmod(index - self._stage_starts[stage], self.stage_rows[stage])
        return stage, int(self._shuffled_rows(stage, epoch)[index_in_epoch])

    def stage_of_update(self, update: int) -> int:
        """The stage to which an update belongs. The first update is 1."""
        return bisect_left(self.stage_ends, update)

    def _shuffled_rows(self, stage: int, epoch: int) -> np.ndarray:
        if self._last_shuffle is None or self._last_shuffle[0] != (stage, epoch):
            generator = np.random.default_rng([self.seed, stage, epoch])
            rows = generator.permutation(self._joining_order[: self.stage_rows[stage]])
            self._last_shuffle = ((stage, epoch), rows)
        return self._last_shuffle[1]


def _share_updates(max_updates: int, shares: list[float]) -> list[int]:
    """Gives each stage one update, and divides the rest in proportion to `shares`."""
    spare_updates = max_updates - len(shares)
    if spare_updates < 0:
        raise HyReaError(
            f"max_steps={max_updates} cannot cover {len(shares)} stages. Raise it, or ask for fewer with "
            "hyrea.max_replaced_steps or hyrea.share_stages."
        )
    running_totals = np.round(np.cumsum([0, *shares]) / sum(shares) * spare_updates).astype(int)
    return (np.diff(running_totals) + 1).tolist()
