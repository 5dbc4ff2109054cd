"""Reads GRPO's problems, holds some out for validation, and writes both sets for the trainer's own dataset class."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from hyrea_plugins.data.problems import gold_as_text, row_columns, usable_problems
from hyrea_plugins.data.tables import Table
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.reward.answers import gold_answer
from hyrea_plugins.reward.function import Sample
from hyrea_plugins.utils.cache import cached_file

from .job import GrpoJob

# Both trainers pass a row's unknown columns on to the reward. These two are for a user's grader.
QUESTION_KEY = "hyrea_question"
COLUMNS_KEY = "hyrea_columns"  # as JSON, since Parquet needs one type for each column

_MIN_QUESTIONS_PER_HELD_OUT = 10
_COLUMN_REMEDY = "Set data.prompt_key and data.answer_key."


class Row(NamedTuple):
    """A problem, with the other columns of its row if the reward reads them."""

    question: str
    gold: str  # as JSON, if a recipe's own reward function is to get the cell as it is
    columns: dict[str, object]


class DataSection(Protocol):
    """What the `data:` sections of both trainers' recipes have in common."""

    train_files: str | Sequence[str]
    val_files: str | Sequence[str] | None
    prompt_key: str
    answer_key: str


def prepare_files(
    data: DataSection, job: GrpoJob, lay_out: Callable[[Row], Mapping[str, object]], with_columns: bool = False
) -> tuple[str, str]:
    """Writes the training and the validation problems as Parquet files, and returns their paths in that order.

    `lay_out` gives the columns that the trainer expects. When both sets come from one source, validation takes
    `validation_rows` of its questions, but at most a tenth. The rows' other columns are kept if `with_columns`, or if
    the user's grader asks for them.
    """
    read_gold = _gold_reader(job)
    user_grader = job.options.user_grader()
    with_columns = with_columns or (user_grader is not None and user_grader.wants_columns)
    train = read_problems(data.train_files, data.prompt_key, data.answer_key, read_gold, with_columns)
    if data.val_files and data.val_files != data.train_files:
        validation = read_problems(data.val_files, data.prompt_key, data.answer_key, read_gold, with_columns)
    else:
        validation = _choose_validation(train, job.options.validation_rows)
        held_out = {row.question for row in validation}
        train = [row for row in train if row.question not in held_out]
        if not train:
            raise HyReaError(f"{data.train_files} has one question, so none can be held out for validation.")
    print(f"HyRea: {len(train)} problems for training and {len(validation)} for validation.")
    return _write_parquet(train, lay_out), _write_parquet(validation, lay_out)


def read_problems(
    sources: str | Sequence[str],
    prompt_key: str,
    answer_key: str,
    read_gold: Callable[[Any], str] = gold_answer,
    with_columns: bool = False,
) -> list[Row]:
    """The usable problems of one or more files or hub datasets."""
    if isinstance(sources, str):
        sources = [sources]
    rows = []
    for source in sources:
        table = Table(source)
        prompts = table.column(prompt_key, _COLUMN_REMEDY)
        answers = table.column(answer_key, _COLUMN_REMEDY)
        for number, problem in usable_problems(table.source, prompts, answers, read_gold):
            columns = row_columns(table.rows[number - 1], (prompt_key, answer_key)) if with_columns else {}
            rows.append(Row(problem.question, problem.gold, columns))
    return rows


def read_sample(row: Mapping[str, Any], gold: str, prompt_ids: Sequence[int], response_ids: Sequence[int]) -> Sample:
    """What the reward needs, for a response to a prepared row."""
    return Sample(response_ids, gold, prompt_ids, row[QUESTION_KEY], json.loads(row[COLUMNS_KEY]))


def _gold_reader(job: GrpoJob) -> Callable[[Any], str]:
    if job.uses_recipe_reward:
        return lambda cell: json.dumps(cell, default=str)
    return gold_as_text if job.options.grader else gold_answer


def _choose_validation(rows: list[Row], max_rows: int) -> list[Row]:
    """Picks distinct questions by their hash, so that the choice depends on neither a seed nor the rows' order."""
    by_question = {row.question: row for row in rows}
    questions = sorted(by_question, key=lambda question: hashlib.sha256(question.encode()).digest())
    count = min(max_rows, math.ceil(len(questions) / _MIN_QUESTIONS_PER_HELD_OUT))
    return [by_question[question] for question in questions[:count]]


def _write_parquet(rows: list[Row], lay_out: Callable[[Row], Mapping[str, object]]) -> str:
    from datasets import Dataset

    records = [{**lay_out(row), QUESTION_KEY: row.question, COLUMNS_KEY: json.dumps(row.columns)} for row in rows]
    digest = hashlib.sha256(json.dumps(records).encode()).hexdigest()
    file = cached_file(f"problems/{digest}.parquet", lambda path: Dataset.from_list(records).to_parquet(path))
    return str(file)
