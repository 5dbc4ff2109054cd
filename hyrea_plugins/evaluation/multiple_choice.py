"""Multiple-choice problems: how they are read, asked and graded."""

import json
import random
import re
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple

from ..data.tables import Table
from ..errors import HyReaError
from ..reward.answers import MAX_ANSWER_LENGTH, boxed_answer
from ..reward.choices import read_choice
from ..reward.notation import tidy
from ..reward.plain_verdict import same_text

_GPQA_COLUMNS = ("Correct Answer", "Incorrect Answer 1", "Incorrect Answer 2", "Incorrect Answer 3")
_REFERS_TO_OTHER_CHOICES = re.compile(
    r"(?i:\b(?:the above|(?:all|none|both|neither) of th[eo]se)\b)"  # "None of these"
    r"|(?<!\w)\(?[A-Da-d]\)?,? (?:and|n?or|&) \(?[A-Da-d]\b"  # "A and B", "(a) or (b)"
)
_LISTED_CHOICE = re.compile(r"^([A-Z])\. (.*)", re.MULTILINE)


class Choices(NamedTuple):
    """The choices of one question."""

    texts: list[str]
    correct_index: int | None  # None if the row does not say
    can_shuffle: bool = True


def has_gpqa_layout(table: Table) -> bool:
    return all(table.find_column(key) is not None for key in _GPQA_COLUMNS[:2])


def read_gpqa_choices(table: Table) -> list[Choices]:
    """Reads GPQA's layout: a column for the correct answer, and three for incorrect ones."""
    columns = [table.column(key, "GPQA's layout has four answers.") for key in _GPQA_COLUMNS]
    choices = []
    for row_index in range(len(table.rows)):
        cells = [column[row_index] for column in columns]
        texts = [str(cell).strip() for cell in cells]
        is_complete = None not in cells and "" not in cells
        choices.append(Choices(texts, correct_index=0 if is_complete else None))
    return choices


def read_mmlu_choices(source: str, choice_cells: list[Any], answers: list[Any]) -> list[Choices]:
    """Reads MMLU's layout: a list of texts in each row, and the correct one's letter or index as the answer."""
    choices = []
    for row, (cell, answer) in enumerate(zip(choice_cells, answers, strict=True), start=1):
        where = f"Row {row} of {source}"
        texts = _parse_texts(cell, where)
        correct_index = _parse_answer(answer, len(texts), where)
        plain_texts = [" ".join(text.split()) for text in texts]  # such as with no-break spaces
        can_shuffle = not any(_REFERS_TO_OTHER_CHOICES.search(text) for text in plain_texts)
        choices.append(Choices(texts, correct_index, can_shuffle))
    return choices


def _parse_texts(cell: Any, where: str) -> list[str]:
    try:
        texts = json.loads(cell) if isinstance(cell, str) else cell
    except ValueError:
        texts = None
    if not isinstance(texts, list) or not 2 <= len(texts) <= len(LETTERS):
        raise HyReaError(f"{where} needs `choices` to be a JSON list of 2 to 26 texts, not {cell!r:.60}.")
    return [str(text).strip() for text in texts]


def _parse_answer(answer: object, choice_count: int, where: str) -> int | None:
    """The index of the choice that the answer names, or None if the answer is empty."""
    text = "" if answer is None else str(answer).strip().upper()
    if not text:
        return None
    for index in range(choice_count):
        if text in (LETTERS[index], str(index), f"{index}.0"):
            return index
    raise HyReaError(f"{where} has the answer {answer!r:.40}, but needs a choice's letter or its index from 0.")


def format_questions(questions: list[Any], choices: list[Choices], seed: int) -> tuple[list[Any], list[str]]:
    """Returns the questions with their shuffled choices listed, and the correct letters.

    A row with no question or no correct choice gets an empty letter, so that `usable_problems` leaves it out.
    """
    prompts = []
    letters = []
    for row_index, (question, row_choices) in enumerate(zip(questions, choices, strict=True)):
        prompt, letter = _format_question(question, row_choices, seed=f"{seed} {row_index}")
        prompts.append(prompt)
        letters.append(letter)
    return prompts, letters


def _format_question(question: Any, choices: Choices, seed: str) -> tuple[Any, str]:
    if choices.correct_index is None or not isinstance(question, str) or not question.strip():
        return question, ""
    order = list(range(len(choices.texts)))
    if choices.can_shuffle:
        random.Random(seed).shuffle(order)
    listing = "".join(f"{LETTERS[position]}. {choices.texts[index]}\n" for position, index in enumerate(order))
    prompt = f"{question.strip()}\n\n{listing}\nPut the right choice's letter in \\boxed{{}}."
    return prompt, LETTERS[order.index(choices.correct_index)]


def is_correct_choice(response: str, letter: str, question: str = "") -> bool:
    """Whether the response's box holds that letter and no other, perhaps as `(B)`, `\\text{B}` or `B. its text`.

    `question` lists the choices. With it, a choice's own text may name letters, and another choice's text is wrong.
    """
    answer = boxed_answer(response) or ""
    choice = read_choice(tidy(answer)) if len(answer) <= MAX_ANSWER_LENGTH else None
    if choice is None or choice.letter != letter:
        return False
    listed_texts = dict(_LISTED_CHOICE.findall(question))  # the listing comes last, so its lines win
    letters_with_that_text = [key for key, text in listed_texts.items() if same_text(tidy(text), choice.text)]
    if choice.text and letters_with_that_text:
        return letter in letters_with_that_text
    return not choice.names_another
