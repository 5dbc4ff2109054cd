"""Serves the processed rows through the curriculum. Spans are put in as a row is read, so nothing is copied."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from llamafactory.extras.logging import get_logger

from ..errors import HyReaError
from ..method.spec import Spec
from .curriculum import ColdStartOptions, Schedule, TokenRange, leading_steps, replacement_order, spans_at
from .entropy_cache import Entropies
from .targets import Example, collate, make_example

logger = get_logger("llamafactory.hyrea")

Item = tuple[Example, int, int]  # with the number of tokens that its spans replace, and that its solution had


def usable_rows(dataset: Any) -> Any:
    """Drops the rows that the processor could not use, and says so in one message."""
    kept, questions = [], defaultdict(list)
    for index, note in enumerate(dataset.data.column("left_out").to_pylist()):
        if note:
            cause, _, question = note.partition("\n")
            questions[cause].append(question)
        else:
            kept.append(index)
    if not questions:
        return dataset
    causes = "; ".join(f"{len(found)} that {cause}, such as {found[:2]}" for cause, found in questions.items())
    message = f"Left out {len(dataset) - len(kept)} of {len(dataset)} rows: {causes}."
    if not kept:
        raise HyReaError(message)
    logger.warning_rank0(message)
    return dataset.select(kept, keep_in_memory=True)


@dataclass(frozen=True)
class Row:
    input_ids: list[int]
    labels: list[int]
    steps: list[TokenRange]  # that may go latent
    solution: TokenRange
    entropies: list[float]  # of `steps`
    order: list[TokenRange]  # in which steps do go latent


@dataclass(frozen=True)
class ScoredRows:
    dataset: Any
    entropies: Entropies | None  # None if they do not decide which steps are replaced
    options: ColdStartOptions
    seed: int

    def __len__(self) -> int:
        return len(self.dataset)

    def read(self, numbers: Sequence[int]) -> list[Row]:
        columns, rows = self.dataset[list(numbers)], []
        for at, number in enumerate(numbers):
            steps, (first, last) = [(start, end) for start, end in columns["steps"][at]], columns["solution"][at]
            entropies = self.entropies.of_row(number) if self.entropies else []
            if self.options.selection == "first":
                order = leading_steps(steps, (first, last), self.options)
            else:
                is_random = self.options.selection == "random"
                ranks = (
                    np.random.default_rng([self.seed, number]).random(len(steps)).tolist() if is_random else entropies
                )
                order = replacement_order(steps, ranks, last - first, self.options) if ranks else []
            rows.append(Row(columns["input_ids"][at], columns["labels"][at], steps, (first, last), entropies, order))
        return rows

    def sample(self, count: int) -> list[Row]:
        """At most `count` rows from all over the data, the same on every rank."""
        return self.read(sorted(random.Random(0).sample(range(len(self)), min(count, len(self)))))


class CurriculumDataset(torch.utils.data.Dataset[Item]):
    def __init__(self, rows: ScoredRows, order: Schedule | Sequence[tuple[int, int]], spec: Spec) -> None:
        """`order` gives (stage, row). A negative stage makes a filler, which counts for nothing."""
        self._rows, self._order, self._spec = rows, order, spec

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, index: int) -> Item:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: list[int]) -> list[Item]:
        stages, numbers = zip(*(self._order[index] for index in indices), strict=True)
        return [self._item(stage, row) for stage, row in zip(stages, self._rows.read(numbers), strict=True)]

    def _item(self, stage: int, row: Row) -> Item:
        if stage < 0:
            return Example(row.input_ids[:1], [], [], []), 0, 0
        options = self._rows.options
        spans = spans_at(stage, row.order, options)
        spec = replace(self._spec, latents_per_span=options.span_length(stage))
        example = make_example(row.input_ids, row.labels, spans, spec, options)
        return example, sum(end - start for start, end in spans), row.solution[1] - row.solution[0]


def last_stage(rows: ScoredRows, spec: Spec, batch: int) -> CurriculumDataset:
    """Each row once. Fillers complete the last global batch, which the trainer would do by repeating rows."""
    order = [(rows.options.max_replaced_steps, number) for number in range(len(rows))]
    return CurriculumDataset(rows, order + [(-1, 0)] * (-len(rows) % batch), spec)


def collate_items(items: Sequence[Item]) -> dict[str, torch.Tensor]:
    examples, replaced, tokens = zip(*items, strict=True)
    return {**collate(examples), "token_counts": torch.tensor([sum(replaced), sum(tokens)])}
