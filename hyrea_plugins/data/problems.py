"""Questions with their gold answers, for GRPO and for evaluation."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ..errors import HyReaError
from ..method.spec import has_marker
from ..reward.answers import gold_answer
from .left_out import LeftOutRows

_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|sum:?", re.IGNORECASE)


class Problem(NamedTuple):
    question: str
    gold: str


def usable_problems(
    source: str, prompts: Iterable[Any], answers: Iterable[Any], read_gold: Callable[[Any], str] = gold_answer
) -> Iterator[tuple[int, Problem]]:
    """With each one's row, from 1. Rows that cannot be asked or graded are left out, and counted in one message."""
    left_out, number = LeftOutRows(source), 0
    for number, (prompt, answer) in enumerate(zip(prompts, answers, strict=True), start=1):
        question, gold = question_text(prompt, f"Row {number} of {source}"), read_gold(answer)
        question = question.replace("\xa0", " ").strip()
        if not question or not gold:
            left_out.add("have no question, or an empty or unreadable answer", f"row {number}")
        elif _TOTAL.fullmatch(question):
            left_out.add("hold a spreadsheet's total", f"row {number}")
        elif has_marker(question):
            left_out.add("contain a marker's text", f"row {number}")
        elif re.search("[\ud800-\udfff]", question + gold):
            left_out.add("contain half of a character", f"row {number}")
        else:
            yield number, Problem(question, gold)
    if message := left_out.report(total_rows=number):
        print(message)


def question_text(prompt: Any, where: str) -> str:
    """A question is text or, as in verl's layout, one user message, perhaps after a system message."""
    match prompt:
        case None:
            return ""
        case str(text) | [{"role": "user", "content": str(text)}]:
            return text
        case [{"role": "system"}, {"role": "user", "content": str(text)}]:
            warnings.warn("The data's system messages give way to the one that the model is asked with.", stacklevel=1)
            return text
    raise HyReaError(f"{where} has the prompt {str(prompt)[:80]}, but needs text or a single user message.")
