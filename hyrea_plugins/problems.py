"""Questions with their gold answers, for GRPO and for evaluation."""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from .errors import HyReaError
from .reward.answers import gold_answer
from .spec import has_marker

_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|sum:?", re.IGNORECASE)


class Problem(NamedTuple):
    question: str
    gold: str


def usable_problems(
    source: str, prompts: Iterable[Any], answers: Iterable[Any], read_gold: Callable[[Any], str] = gold_answer
) -> Iterator[tuple[int, Problem]]:
    """With each one's row, from 1. Rows that cannot be asked or graded are left out, and counted in one message."""
    left_out, number = defaultdict(list), 0
    for number, (prompt, answer) in enumerate(zip(prompts, answers, strict=True), start=1):
        question, gold = question_text(prompt, f"Row {number} of {source}"), read_gold(answer)
        question = question.replace("\xa0", " ").strip()
        if not question or not gold:
            left_out["have no question, or an empty or unreadable answer"].append(number)
        elif _TOTAL.fullmatch(question):
            left_out["hold a spreadsheet's total"].append(number)
        elif has_marker(question):
            left_out["contain a marker's text"].append(number)
        elif re.search("[\ud800-\udfff]", question + gold):
            left_out["contain half of a character"].append(number)
        else:
            yield number, Problem(question, gold)
    causes = "; ".join(f"{len(rows)} that {cause}, such as rows {rows[:3]}" for cause, rows in left_out.items())
    if sum(map(len, left_out.values())) == number:
        raise HyReaError(f"{source} has no usable problem. It has {causes}.")
    if causes:
        print(f"HyRea left rows of {source} out: {causes}.")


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
