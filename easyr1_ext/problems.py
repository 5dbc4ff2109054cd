"""Reads GRPO's problems, holds some out for validation, and writes both sets for the trainer's own dataset class."""

import csv
import hashlib
import json
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import datasets

from hyrea_plugins.cache import cached_file
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.reward.answers import gold_answer
from hyrea_plugins.spec import has_marker

from .options import GrpoOptions


class Problem(NamedTuple):
    question: str
    gold: str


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
    """Rows that cannot be asked or graded are left out, and counted in one message."""
    problems, left_out = [], defaultdict(list)
    for source in [sources] if isinstance(sources, str) else sources:
        rows = list(_read_rows(source))
        if not rows:
            raise HyReaError(f"{source} has no rows.")
        questions, answers = _column(rows, prompt_key, source), _column(rows, answer_key, source)
        for number, (prompt, answer) in enumerate(zip(questions, answers, strict=True), start=1):
            question, gold = _question(prompt, f"Row {number} of {source}"), read_gold(answer)
            if not question.strip() or not gold:
                left_out["have no question, or an empty or unreadable answer"].append(number)
            elif has_marker(question):
                left_out["contain a marker's text"].append(number)
            else:
                problems.append(Problem(question, gold))
    causes = "; ".join(f"{len(rows)} that {cause}, such as rows {rows[:3]}" for cause, rows in left_out.items())
    if not problems:
        raise HyReaError(f"{sources} has no usable problem. {causes}")
    if causes:
        print(f"HyRea left rows of {sources} out: {causes}.")
    return problems


def _as_text(gold: Any) -> str:
    """For a user's grader, which gets the cell as it is: text, or else as JSON."""
    if gold is None or gold != gold:  # NaN is how tables write a missing number
        return ""
    return (gold if gold.strip() else "") if isinstance(gold, str) else json.dumps(gold, default=str)


def _read_rows(source: str) -> Iterable[Any]:
    """A file, or a hub dataset or folder with an optional `@split`."""
    path = Path(source).expanduser()
    suffix = path.suffix.lower()
    if suffix not in (".json", ".jsonl", ".csv", ".parquet"):
        if path.is_file():
            raise HyReaError(f"{source} must be a .jsonl, .json, .csv or .parquet file.")
        name, _, split = source.partition("@")
        return datasets.load_dataset(name, split=split or "train")
    if not path.is_file():
        raise HyReaError(f"There is no file {path.absolute()}.")
    if suffix == ".parquet":
        return datasets.Dataset.from_parquet(str(path))
    try:  # not through Arrow, which would turn answers into floats or dates, and refuses a mix of numbers and text
        with path.open(encoding="utf-8-sig", newline="" if suffix == ".csv" else None) as file:
            if suffix == ".csv":
                return _csv_rows(file)
            text = file.read()
        return json.loads(text) if text.lstrip().startswith("[") else _json_values(text)
    except (ValueError, csv.Error) as error:
        raise HyReaError(f"Cannot read {source} as UTF-8 {suffix[1:].upper()}: {error}") from error


def _csv_rows(lines: Iterable[str]) -> list[dict[str, str]]:
    table = [cells for cells in csv.reader(lines, strict=True, skipinitialspace=True) if "".join(cells).strip()]
    header = [name.strip() for name in table[0]] if table else []
    if len(header) == 1:
        raise csv.Error(f"the header, {header[0]!r}, has no commas. Save the table with commas between its cells.")
    for number, cells in enumerate(table):
        if len(cells) > len(header):
            raise csv.Error(f"row {number} has more cells than the header, {header}. Quote cells that hold commas.")
    return [dict(zip(header, cells, strict=False)) for cells in table[1:]]


def _json_values(text: str) -> list[Any]:
    """JSON values one after another, with errors that give the line in the file."""
    values, decoder = [], json.JSONDecoder()
    at = 0
    while (at := json.decoder.WHITESPACE.match(text, at).end()) < len(text):  # type: ignore[attr-defined]
        value, at = decoder.raw_decode(text, at)
        values.append(value)
    return values


def _column(rows: list[Any], key: str, source: str) -> list[Any]:
    """A dot in `key` reaches into a nested column."""
    values = rows
    for name in key.split("."):
        records = [value if isinstance(value, Mapping) else {} for value in values]
        if not any(name in record for record in records):
            found = list(dict.fromkeys(column for record in records for column in record))
            raise HyReaError(
                f"{source} has no column {key!r}; it has {found}. Set data.prompt_key and data.answer_key."
            )
        values = [record.get(name) for record in records]
    return values


def _question(prompt: Any, where: str) -> str:
    """A question is text or, as in verl's layout, one user message, perhaps after a system message."""
    match prompt:
        case None:
            return ""
        case str(text) | [{"role": "user", "content": str(text)}]:
            return text
        case [{"role": "system"}, {"role": "user", "content": str(text)}]:
            warnings.warn("The data's system messages give way to the one that the cold start used.", stacklevel=1)
            return text
    raise HyReaError(f"{where} has the prompt {str(prompt)[:80]}, but needs text or a single user message.")


def _write(rows: list[dict[str, Any]]) -> str:
    digest = hashlib.sha256(json.dumps(rows).encode()).hexdigest()
    return str(
        cached_file(f"problems/{digest}.parquet", lambda path: datasets.Dataset.from_list(rows).to_parquet(path))
    )
