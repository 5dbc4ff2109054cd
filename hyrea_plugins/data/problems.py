"""Questions with their gold answers, for GRPO and for evaluation."""

import base64
import json
import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ..errors import HyReaError
from ..method.spec import has_marker
from ..reward.answers import gold_answer
from .left_out import LeftOutRows
from .tables import match_column_name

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


def gold_as_text(cell: object) -> str:
    """The answer cell as a user's grader gets it: text as it is, and anything else as JSON. A missing one is ""."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):  # NaN is how data files write a missing number
        return ""
    if not isinstance(cell, str):
        return json.dumps(cell, default=str)
    return cell if cell.strip() else ""


def row_columns(row: Mapping[str, object], used_keys: Iterable[str] = ()) -> dict[str, object]:
    """A row of a `Table` as a user's grader gets it: JSON-safe, and without the question's and the answer's columns.

    `used_keys` names those two as `Table.column` takes them. A column that only has one of them nested in it stays.
    """
    used_names = {match_column_name(key, list(row)) for key in used_keys}
    return {name: _as_json_value(value) for name, value in row.items() if name not in used_names}


def _as_json_value(value: object) -> object:
    """NaN becomes None and bytes become Base64. Whatever else JSON lacks, such as a date, becomes its text."""
    if hasattr(value, "tolist"):  # a NumPy array or scalar
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _as_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json_value(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, float) and math.isnan(value):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)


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
