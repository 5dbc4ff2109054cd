"""Serves the processed rows through the curriculum. Spans are put in as a row is read, so nothing is copied."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from llamafactory.extras.logging import get_logger

from hyrea_plugins.curriculum import ColdStartOptions, Schedule, choose_steps
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.examples import Example, make_example
from hyrea_plugins.spec import Spec

logger = get_logger("llamafactory.hyrea")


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


class CurriculumDataset(torch.utils.data.Dataset[Example]):
    def __init__(
        self,
        rows: Any,
        entropies: tuple[np.ndarray, np.ndarray] | None,
        order: Schedule | Sequence[tuple[int, int]],
        spec: Spec,
        options: ColdStartOptions,
    ) -> None:
        """`order` gives (stage, row). `entropies` is `score_dataset`'s result, which stage 0 does without."""
        self._rows, self._entropies, self._order, self._spec, self._options = rows, entropies, order, spec, options

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, index: int) -> Example:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: list[int]) -> list[Example]:
        places = [self._order[index] for index in indices]
        rows = self._rows[[number for _, number in places]]
        examples = []
        for at, (stage, number) in enumerate(places):
            replaced = []
            if self._entropies is not None:
                scores, starts = self._entropies
                entropies = scores[starts[number] : starts[number + 1]].tolist()
                replaced = choose_steps(rows["steps"][at], entropies, rows["solution_tokens"][at], stage, self._options)
            examples.append(
                make_example(rows["input_ids"][at], rows["labels"][at], replaced, self._spec, self._options)
            )
        return examples
