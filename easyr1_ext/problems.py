"""Reads GRPO's problems, holds some out for validation, and writes both sets for the trainer's own dataset class."""

import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any

import datasets

from hyrea_plugins.data.problems import Problem, usable_problems
from hyrea_plugins.data.tables import Table
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.reward.answers import gold_answer
from hyrea_plugins.utils.cache import cached_file

from .options import GrpoOptions


def prepare_files(data: Any, options: GrpoOptions, layout: Callable[[Problem], dict[str, Any]]) -> tuple[str, str]:
    """The training and validation Parquet files for a trainer's `data` section.

    When both come from one source, validation takes `validation_rows` of its questions, but at most a tenth.
    """
    how = data.prompt_key, data.answer_key, _as_text if options.grader else gold_answer
    train = read_problems(data.train_files, *how)
    if data.val_files and data.val_files != data.train_files:
        validation = read_problems(data.val_files, *how)
    else:
        distinct = {problem.question: problem for problem in train}
        if len(distinct) < 2:
            raise HyReaError(f"{data.train_files} has one question, so none can be held out for validation.")
        by_hash = sorted(distinct, key=lambda question: hashlib.sha256(question.encode()).digest())
        held_out = {
            question: distinct[question]
            for question in by_hash[: min(options.validation_rows, -(-len(distinct) // 10))]
        }
        train = [problem for problem in train if problem.question not in held_out]
        validation = list(held_out.values())
    print(f"HyRea: {len(train)} problems for training and {len(validation)} for validation.")
    return _write(list(map(layout, train))), _write(list(map(layout, validation)))


def read_problems(
    sources: str | Sequence[str], prompt_key: str, answer_key: str, read_gold: Callable[[Any], str] = gold_answer
) -> list[Problem]:
    problems = []
    for table in map(Table, [sources] if isinstance(sources, str) else sources):
        prompts, answers = (
            table.column(key, "Set data.prompt_key and data.answer_key.") for key in (prompt_key, answer_key)
        )
        problems += [problem for _, problem in usable_problems(table.source, prompts, answers, read_gold)]
    return problems


def _as_text(gold: Any) -> str:
    """For a user's grader, which gets the cell as it is: text, or else as JSON."""
    if gold is None or gold != gold:  # NaN is how tables write a missing number
        return ""
    return (gold if gold.strip() else "") if isinstance(gold, str) else json.dumps(gold, default=str)


def _write(rows: list[dict[str, Any]]) -> str:
    digest = hashlib.sha256(json.dumps(rows).encode()).hexdigest()
    return str(
        cached_file(f"problems/{digest}.parquet", lambda path: datasets.Dataset.from_list(rows).to_parquet(path))
    )
