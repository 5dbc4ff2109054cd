"""Multiple-choice problems: how they are read, asked and graded."""

import json
import random
import re
from collections.abc import Callable
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple

from ..data.tables import Table
from ..errors import HyReaError
from ..reward.answers import boxed_answer

_GPQA = ("Correct Answer", "Incorrect Answer 1", "Incorrect Answer 2", "Incorrect Answer 3")
_NAMES_OTHERS = re.compile(
    r"(?i:\b(?:the above|(?:all|none|both|neither) of th[eo]se)\b)|(?<!\w)\(?[A-Da-d]\)?,? (?:and|n?or|&) \(?[A-Da-d]\b"
)
_MARKUP = re.compile(r"\\(?:text|math)[a-z]*|\\[ ,;]|[{}$]")
_LETTER = re.compile(r"\(?([A-Z])(?:[.:)].*)?", re.DOTALL)


class Options(NamedTuple):
    texts: list[str]
    right: int | None  # None if the row does not say
    may_move: bool = True


def read_options(table: Table, answers: Callable[[], list[Any]]) -> list[Options] | None:
    """From GPQA's columns, or from MMLU's `choices` with an index or a letter. None if the table has neither."""
    if table.find(_GPQA[0]) and table.find(_GPQA[1]):
        rows = zip(*(table.column(key, "GPQA's layout has four answers.") for key in _GPQA), strict=True)
        return [Options([str(text).strip() for text in row], None if {None, ""} & set(row) else 0) for row in rows]
    if (lists := table.find("choices")) is None:
        return None
    found = []
    for number, (texts, answer) in enumerate(zip(lists, answers(), strict=True), start=1):
        where, mark = f"Row {number} of {table.source}", "" if answer is None else str(answer).strip().upper()
        texts = _texts(texts, where)
        marks = {mark: at for at in range(len(texts)) for mark in (LETTERS[at], str(at), f"{at}.0")}
        if mark and mark not in marks:
            raise HyReaError(f"{where} has the answer {answer!r:.40}, but needs a choice's letter or its index from 0.")
        found.append(Options(texts, marks.get(mark), may_move=not any(map(_NAMES_OTHERS.search, texts))))
    return found


def _texts(cell: Any, where: str) -> list[str]:
    try:
        texts = json.loads(cell) if isinstance(cell, str) else cell
    except ValueError:
        texts = None
    if not isinstance(texts, list) or not 2 <= len(texts) <= len(LETTERS):
        raise HyReaError(f"{where} needs `choices` to be a JSON list of 2 to 26 texts, not {cell!r:.60}.")
    return [str(text).strip() for text in texts]


def ask(question: Any, options: Options, seed: str) -> tuple[Any, str]:
    """The question with its choices, and the right letter."""
    if options.right is None or not isinstance(question, str) or not question.strip():
        return question, ""
    order = list(range(len(options.texts)))
    if options.may_move:
        random.Random(seed).shuffle(order)
    lines = "".join(f"{letter}. {options.texts[at]}\n" for letter, at in zip(LETTERS, order, strict=False))
    text = f"{question.strip()}\n\n{lines}\nPut the right choice's letter in \\boxed{{}}."
    return text, LETTERS[order.index(options.right)]


def is_right_choice(response: str, letter: str) -> bool:
    """The box holds the letter, perhaps as `(B)`, `\\text{B}` or `B. its text`."""
    match = _LETTER.fullmatch(_MARKUP.sub("", boxed_answer(response) or "").strip())
    return match is not None and match[1] == letter and not re.search(r"(?:,|\band|\bor) ?\([A-Z]\)", match[0])
