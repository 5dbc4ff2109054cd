"""Recognizes the prompts that `multiple_choice.py` writes, in a stored run of any format."""

import re

_INSTRUCTION = "\n\nPut the right choice's letter in \\boxed{}."
_LETTER = re.compile(r"^[A-Z]\. ", re.MULTILINE)


def is_choice_question(question: str) -> bool:
    return question.endswith(_INSTRUCTION) and "\n\nA. " in question


def without_order(question: str) -> str:
    """A text that is the same for every shuffle of a multiple-choice question."""
    return "\n".join(sorted(_LETTER.sub("", question).splitlines()))
