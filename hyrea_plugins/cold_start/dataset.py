"""Serves tokenized rows through the curriculum. Spans are put in as a row is read, so no stage copies the data."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import torch

from ..method.spec import Spec
from .curriculum import Schedule
from .entropy_cache import Entropies
from .options import ColdStartOptions
from .selection import TokenRange, replacement_order, spans_at
from .targets import Batch, Example, collate, make_example

if TYPE_CHECKING:
    from datasets import Dataset

FILLER_STAGE = -1  # marks a row that only completes a batch, and counts for nothing


@dataclass(frozen=True)
class Row:
    """A prompt and its solution, with the solution's steps (equation 4 of the paper)."""

    input_ids: list[int]
    labels: list[int]
    solution: TokenRange
    steps: list[TokenRange]  # those that may go latent
    entropies: list[float]  # one for each of `steps`, or none if entropy does not choose among them
    replacement_order: list[TokenRange]  # those that do go latent, a longer prefix at each stage

    @property
    def solution_length(self) -> int:
        return self.solution[1] - self.solution[0]


@dataclass(frozen=True)
class ScoredRows:
    """A tokenized dataset, with all that decides which of its steps go latent."""

    dataset: Dataset  # with the columns `input_ids`, `labels`, `solution` and `steps`
    entropies: Entropies | None
    options: ColdStartOptions
    seed: int

    def __len__(self) -> int:
        return len(self.dataset)

    def read(self, row_numbers: Sequence[int]) -> list[Row]:
        columns = self.dataset[list(row_numbers)]
        rows = []
        for index, number in enumerate(row_numbers):
            solution = tuple(columns["solution"][index])
            steps = [(start, end) for start, end in columns["steps"][index]]
            entropies = self.entropies.of_row(number) if self.entropies else []
            order = replacement_order(steps, solution, entropies, self.options, seed=[self.seed, number])
            rows.append(Row(columns["input_ids"][index], columns["labels"][index], solution, steps, entropies, order))
        return rows

    def sample(self, count: int) -> list[Row]:
        """At most `count` rows from all over the data, the same on every rank."""
        row_numbers = random.Random(0).sample(range(len(self)), min(count, len(self)))
        return self.read(sorted(row_numbers))


class Item(NamedTuple):
    """An example, with the counts behind the log's `replaced_share`."""

    example: Example
    replaced_tokens: int
    solution_tokens: int


class CountedBatch(Batch):
    token_counts: torch.Tensor  # the items' [replaced tokens, solution tokens]


class CurriculumDataset(torch.utils.data.Dataset[Item]):
    """The examples of a whole run, to be read in order. `order` gives each one's stage and row number."""

    def __init__(self, rows: ScoredRows, order: Schedule | Sequence[tuple[int, int]], spec: Spec) -> None:
        self._rows = rows
        self._order = order
        self._spec = spec

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, index: int) -> Item:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: list[int]) -> list[Item]:
        """A DataLoader calls this for a whole batch, which takes one read of the dataset."""
        entries = [self._order[index] for index in indices]
        rows = self._rows.read([row_number for _, row_number in entries])
        return [self._make_item(stage, row) for (stage, _), row in zip(entries, rows, strict=True)]

    def _make_item(self, stage: int, row: Row) -> Item:
        if stage == FILLER_STAGE:
            return Item(Example(row.input_ids[:1]), 0, 0)
        options = self._rows.options
        spans = spans_at(stage, row.replacement_order, options)
        spec = replace(self._spec, latents_per_span=options.latents_at(stage))
        example = make_example(row.input_ids, row.labels, spans, spec, options)
        return Item(example, sum(end - start for start, end in spans), row.solution_length)


def evaluation_dataset(rows: ScoredRows, spec: Spec, global_batch: int) -> CurriculumDataset:
    """Each row once, with the last stage's spans.

    Fillers complete the last global batch. Otherwise the trainer would repeat rows to do that, and count them twice.
    """
    order = [(rows.options.last_stage, row_number) for row_number in range(len(rows))]
    fillers = [(FILLER_STAGE, 0)] * (-len(rows) % global_batch)
    return CurriculumDataset(rows, order + fillers, spec)


def collate_items(items: Sequence[Item]) -> CountedBatch:
    replaced_tokens = sum(item.replaced_tokens for item in items)
    solution_tokens = sum(item.solution_tokens for item in items)
    batch = collate([item.example for item in items])
    return CountedBatch(**batch, token_counts=torch.tensor([replaced_tokens, solution_tokens]))
