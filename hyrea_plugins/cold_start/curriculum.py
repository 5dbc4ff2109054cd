"""Which steps go latent, and which rows are seen at which stage."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from ..errors import HyReaError

TokenRange = tuple[int, int]  # of tokens: first, and one past the last
LIMIT = 1000
SELECTIONS = ("entropy", "random", "first")


@dataclass(frozen=True)
class ColdStartOptions:
    latents_per_span: int = 1
    max_replaced_steps: int = 10
    max_replaced_share: float = 0.6
    selection: str = "entropy"
    merge_adjacent: bool = True
    data_growth: float = 0.1
    switch_weight: float = 4.0
    readout_weight: float = 0.0
    splitter: str | None = None
    two_pass: bool | None = None
    gather_share: float = 0.5

    def __post_init__(self) -> None:
        if self.latents_per_span < 1:
            raise HyReaError("hyrea.latents_per_span must be at least 1.")
        for name in ("latents_per_span", "max_replaced_steps"):
            if getattr(self, name) > LIMIT:
                raise HyReaError(f"hyrea.{name} may be at most {LIMIT}, got {getattr(self, name)}.")
        for name in ("max_replaced_share", "data_growth", "gather_share"):
            if getattr(self, name) > 1:
                raise HyReaError(f"hyrea.{name} is a share, from 0 to 1; got {getattr(self, name)}.")
        if self.selection not in SELECTIONS:
            raise HyReaError(f"hyrea.selection must be one of {', '.join(SELECTIONS)}, got {self.selection!r}.")

    def span_length(self, stage: int | None = None) -> int:
        """The latents in a span, by default at the last stage. Coconut's one span grows with each stage."""
        stage = self.max_replaced_steps if stage is None else stage
        return self.latents_per_span * (max(1, stage) if self.selection == "first" else 1)


def replacement_order(
    steps: Sequence[TokenRange], entropies: Sequence[float], solution_tokens: int, options: ColdStartOptions
) -> list[TokenRange]:
    """The steps that go latent: the first at stage 1, and so on. `steps` leaves out those that must stay visible."""
    budget = options.max_replaced_share * solution_tokens
    order: list[TokenRange] = []
    for _, (start, end) in sorted(zip(entropies, steps, strict=True)):
        if len(order) < options.max_replaced_steps and options.latents_per_span + 2 < end - start <= budget:
            order.append((start, end))
            budget -= end - start
    return order


def leading_steps(steps: Sequence[TokenRange], solution: TokenRange, options: ColdStartOptions) -> list[TokenRange]:
    """Coconut's order: from the first step on, with no gap. With none to replace, the span replaces nothing."""
    first = steps[0][0] if steps else solution[0]
    limit, order = first + options.max_replaced_share * (solution[1] - solution[0]), [(first, first)]
    for start, end in steps[: options.max_replaced_steps]:
        if start != order[-1][1] or end > limit:
            break
        order.append((start, end))
    return order[1:] or order


def spans_at(stage: int, order: Sequence[TokenRange], options: ColdStartOptions) -> list[TokenRange]:
    """The token ranges that become spans at a stage, from left to right."""
    ranges: list[TokenRange] = []
    for start, end in sorted(order[:stage]):
        joins = (options.merge_adjacent or options.selection == "first") and ranges and ranges[-1][1] == start
        ranges.append((ranges.pop()[0] if joins else start, end))
    return ranges


class Schedule:
    """The whole curriculum as one sequence of (stage, row), so that an index is all the state there is.

    Each stage is a whole number of updates. `max_updates`, if given, is shared out among the stages in place of
    `passes`.
    """

    def __init__(
        self, rows: int, options: ColdStartOptions, passes: float, batch: int, seed: int, max_updates: int | None = None
    ) -> None:
        last, growth = options.max_replaced_steps, options.data_growth
        shares = [max(growth, 1 - growth * (last - stage)) for stage in range(last + 1)]
        self.stage_rows = [max(1, round(share * rows)) for share in shares]
        if max_updates is None:
            self.stage_updates = [max(1, math.ceil(passes * count / batch)) for count in self.stage_rows]
        elif max_updates <= last:
            raise HyReaError(
                f"max_steps={max_updates} cannot cover {last + 1} stages. Raise it, or lower hyrea.max_replaced_steps."
            )
        else:
            ends = np.round(np.cumsum([0, *shares]) / sum(shares) * (max_updates - last - 1)).astype(int)
            self.stage_updates = (np.diff(ends) + 1).tolist()
        self._starts = list(accumulate((updates * batch for updates in self.stage_updates), initial=0))
        self.seed, self.batch = seed, batch
        self._admission = np.random.default_rng(seed).permutation(rows)  # a stage has a prefix of this
        self._shuffled: tuple[tuple[int, int], np.ndarray] | None = None

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> tuple[int, int]:
        if not 0 <= index < len(self):
            raise IndexError(index)
        stage = bisect_right(self._starts, index) - 1
        count = self.stage_rows[stage]
        lap, place = divmod(index - self._starts[stage], count)
        if self._shuffled is None or self._shuffled[0] != (stage, lap):
            generator = np.random.default_rng([self.seed, stage, lap])
            self._shuffled = (stage, lap), generator.permutation(self._admission[:count])
        return stage, int(self._shuffled[1][place])
