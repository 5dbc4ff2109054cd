"""Questions with their gold answers, for GRPO and for evaluation."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ..errors import HyReaError
from ..method.spec import has_marker
from ..reward.answers import gold_answer
from .left_out import LeftOutRows

_SPREADSHEET_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_NO_BREAK_SPACE = "\xa0"


class Problem(NamedTuple):
    """A question and its gold answer. The hash that names an evaluation run takes in this pair, in this order."""

    question: str
    gold: str


def usable_problems(
    source: str, prompts: Iterable[Any], answers: Iterable[Any], read_gold: Callable[[Any], str] = gold_answer
) -> Iterator[tuple[int, Problem]]:
    """Yields each problem after its row's number, from 1.

    Rows that cannot be asked or graded are left out, and one message at the end counts them. If all are, it raises.
    """
    left_out = LeftOutRows(source)
    row = 0
    for row, (prompt, answer) in enumerate(zip(prompts, answers, strict=True), start=1):
        question = _question_text(prompt, where=f"Row {row} of {source}")
        question = question.replace(_NO_BREAK_SPACE, " ").strip()
        problem = Problem(question, read_gold(answer))
        cause = _why_unusable(problem)
        if cause is None:
            yield row, problem
        else:
            left_out.add(cause, f"row {row}")
    message = left_out.report(total_rows=row)
    if message:
        print(message)


def _why_unusable(problem: Problem) -> str | None:
    """The words that complete "rows that ...", or None if the problem can be used."""
    if not problem.question or not problem.gold:
        return "have no question, or an empty or unreadable answer"
    if _SPREADSHEET_TOTAL.fullmatch(problem.question):
        return "hold a spreadsheet's total"
    if has_marker(problem.question):
        return "contain a marker's text"
    if _LONE_SURROGATE.search(problem.question + problem.gold):
        return "contain half of a character"
    return None


def _question_text(prompt: object, where: str) -> str:
    """A prompt is text or, as in verl's layout, one user message, perhaps after a system message."""
    match prompt:
        case None:
            return ""
        case str(text) | [{"role": "user", "content": str(text)}]:
            return text
        case [{"role": "system"}, {"role": "user", "content": str(text)}]:
            warnings.warn(
                "The data's system messages are replaced by the one that the model is asked with.", stacklevel=1
            )
            return text
    raise HyReaError(f"{where} has the prompt {str(prompt)[:80]}, but needs text or a single user message.")
