"""A stored response with its score: one line of a run's responses.jsonl."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..method.spec import MARKERS
from ..method.thinking import after_thinking
from .traces import Position

FORMAT_1_GRADER = "built-in 1"


class Key(NamedTuple):
    """Which response of a run."""

    row: int  # of the benchmark's source, from 1
    sample: int  # from 1


@dataclass(frozen=True)
class Result:
    """The fields' names are the line's keys."""

    row: int
    sample: int
    question: str
    gold: str
    response: str  # with its markers
    final_text: str | None  # what is graded; None if the thinking was never closed
    tokens: int  # every generated position, markers included
    switches: int
    cut_off: bool
    trace: list[Position] | None
    grader: str | None = None  # the version of the grader that gave the score; None if none has yet
    score: float | None = None  # from 0 to 1; None if there is no grader yet, or it cannot read the gold
    correct: bool = False  # whether the score is 1
    grader_timeout: bool = False
    earlier_scores: dict[str, float | None] = field(default_factory=dict)  # by the version of the grader

    @property
    def key(self) -> Key:
        return Key(self.row, self.sample)

    def with_score(self, grader: str, score: float | None, grader_timeout: bool = False) -> "Result":
        """The result under another grader. The score that it had moves to `earlier_scores`."""
        earlier = self.earlier_scores if self.grader is None else {**self.earlier_scores, self.grader: self.score}
        return replace(
            self, grader=grader, score=score, correct=score == 1, grader_timeout=grader_timeout, earlier_scores=earlier
        )

    def ungraded(self, gold: str) -> "Result":
        """The same response for another run, which may have another gold answer and another grader."""
        return replace(self, gold=gold, grader=None, score=None, correct=False, grader_timeout=False, earlier_scores={})


def read_result(line: Mapping[str, Any], prompt: str) -> Result:
    """Reads a line of either format, and raises a ValueError or a TypeError if it is damaged."""
    if "score" not in line:
        line = {**line, **_fields_that_format_1_lacks(line, prompt)}
    result = Result(**line)
    counts = (result.row, result.sample, result.tokens, result.switches)
    texts = (result.question, result.gold, result.response, result.final_text or "")
    if set(map(type, counts)) != {int} or set(map(type, texts)) != {str}:
        raise TypeError(f"row {result.row} has a value of the wrong type")
    if result.score is not None and not 0 <= result.score <= 1:
        raise ValueError(f"row {result.row} has the score {result.score}")
    if result.trace and not all(math.isfinite(position["entropy"]) for position in result.trace):
        raise ValueError(f"the model's output was NaN in row {result.row}")
    return result


def _fields_that_format_1_lacks(line: Mapping[str, Any], prompt: str) -> dict[str, object]:
    final_text = after_thinking(line["response"], prompt=prompt)
    for marker in MARKERS:
        final_text = final_text and final_text.replace(marker, "")
    return {"sample": 1, "final_text": final_text, "grader": FORMAT_1_GRADER, "score": float(line["correct"])}
