"""Reads GRPO's problems, holds some out for validation, and writes both sets for the trainer's own dataset class."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import datasets

from hyrea_plugins.data.problems import Problem, usable_problems
from hyrea_plugins.data.tables import Table
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.reward.answers import gold_answer
from hyrea_plugins.utils.cache import cached_file

from .options import GrpoOptions

_MIN_QUESTIONS_PER_HELD_OUT = 10
_COLUMN_REMEDY = "Set data.prompt_key and data.answer_key."


class DataSection(Protocol):
    """What the `data:` sections of both trainers' recipes have in common."""

    train_files: str | Sequence[str]
    val_files: str | Sequence[str] | None
    prompt_key: str
    answer_key: str


def prepare_files(
    data: DataSection, options: GrpoOptions, to_row: Callable[[Problem], Mapping[str, object]]
) -> tuple[str, str]:
    """Writes the training and the validation problems as Parquet files, and returns their paths in that order.

    `to_row` lays a problem out as the trainer expects it. When both sets come from one source, validation takes
    `validation_rows` of its questions, but at most a tenth.
    """
    read_gold = _gold_as_text if options.grader else gold_answer
    train = read_problems(data.train_files, data.prompt_key, data.answer_key, read_gold)
    if data.val_files and data.val_files != data.train_files:
        validation = read_problems(data.val_files, data.prompt_key, data.answer_key, read_gold)
    else:
        validation = _choose_validation(train, options.validation_rows)
        held_out = {problem.question for problem in validation}
        train = [problem for problem in train if problem.question not in held_out]
        if not train:
            raise HyReaError(f"{data.train_files} has one question, so none can be held out for validation.")
    print(f"HyRea: {len(train)} problems for training and {len(validation)} for validation.")
    train_file = _write_parquet([to_row(problem) for problem in train])
    validation_file = _write_parquet([to_row(problem) for problem in validation])
    return train_file, validation_file


def read_problems(
    sources: str | Sequence[str], prompt_key: str, answer_key: str, read_gold: Callable[[Any], str] = gold_answer
) -> list[Problem]:
    """The usable problems of one or more files or hub datasets."""
    if isinstance(sources, str):
        sources = [sources]
    problems = []
    for source in sources:
        table = Table(source)
        prompts = table.column(prompt_key, _COLUMN_REMEDY)
        answers = table.column(answer_key, _COLUMN_REMEDY)
        problems += [problem for _, problem in usable_problems(table.source, prompts, answers, read_gold)]
    return problems


def _choose_validation(problems: list[Problem], max_rows: int) -> list[Problem]:
    """Picks distinct questions by their hash, so that the choice depends on neither a seed nor the rows' order."""
    by_question = {problem.question: problem for problem in problems}
    questions = sorted(by_question, key=lambda question: hashlib.sha256(question.encode()).digest())
    count = min(max_rows, math.ceil(len(questions) / _MIN_QUESTIONS_PER_HELD_OUT))
    return [by_question[question] for question in questions[:count]]


def _gold_as_text(cell: object) -> str:
    """The answer cell as a user's grader gets it: text as it is, and anything else as JSON. A missing one is ""."""
    if cell is None or cell != cell:  # NaN is how data files write a missing number
        return ""
    if not isinstance(cell, str):
        return json.dumps(cell, default=str)
    return cell if cell.strip() else ""


def _write_parquet(rows: list[Mapping[str, object]]) -> str:
    digest = hashlib.sha256(json.dumps(rows).encode()).hexdigest()
    file = cached_file(f"problems/{digest}.parquet", lambda path: datasets.Dataset.from_list(rows).to_parquet(path))
    return str(file)
