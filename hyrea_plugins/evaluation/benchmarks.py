"""The paper's benchmarks and users' own files, as lists of problems."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..data.problems import Problem, usable_problems
from ..data.tables import Table
from ..errors import HyReaError
from . import choices
from .names import HUB

# A file may have several names for the question, as long as they agree. Of the answer's, the first counts.
_QUESTION_KEYS = ("problem", "question", "query", "prompt")
_ANSWER_KEYS = ("answer", "final_answer", "reward_model.ground_truth", "ground_truth", "gold", "gt", "solution")
_REMEDY = "Name the columns with --question-key and --answer-key."


@dataclass(frozen=True)
class Benchmark:
    name: str
    source: str
    problems: dict[int, Problem]  # by row, from 1
    is_multiple_choice: bool


def load_benchmark(
    text: str, seed: int = 0, question_key: str | None = None, answer_key: str | None = None, limit: int | None = None
) -> Benchmark:
    """`text` is a benchmark's name, `NAME=SOURCE`, or a source. The keys apply to all but the named benchmarks."""
    name, source = split_label(text)
    if (name or source).lower() in HUB and (name or not Path(source).is_file()):
        title, hub_id, config, split = HUB[(name or source).lower()]
        question_key = answer_key = None
        table = _local_copy(source, config, split) if name else Table(hub_id, config, split)
    elif "/" not in source and not Path(source).suffix and not Path(source.partition("@")[0]).exists():
        raise HyReaError(f"{source} is neither a file nor one of the benchmarks: {', '.join(HUB)}.")
    else:
        title, table = name or source, Table(source, split="test")

    questions = table.column(question_key, _REMEDY) if question_key else _questions(table)
    options = choices.read_options(table, lambda: _answers(table, answer_key))
    if options is None:
        problems = dict(usable_problems(table.source, questions, _answers(table, answer_key)))
    else:
        asked = [choices.ask(questions[row], each, f"{seed} {row}") for row, each in enumerate(options)]
        problems = dict(usable_problems(table.source, [each[0] for each in asked], [each[1] for each in asked]))
    return Benchmark(title, table.source, dict(list(problems.items())[:limit]), options is not None)


def split_label(text: str) -> tuple[str | None, str]:
    """`LABEL=PATH` or `PATH`. A path that exists may have = in it."""
    label, equals, path = text.partition("=")
    return (label, path) if equals and label and path and not Path(text).exists() else (None, text)


def _local_copy(source: str, config: str | None, split: str) -> Table:
    """A folder is a clone of the hub's, whose card names its configs, or else just holds the files."""
    card = Path(source, "README.md").expanduser()
    has_config = config and card.is_file() and f"config_name: {config}".encode() in card.read_bytes()
    if not has_config and Path(source).is_dir() and len(files := _data_files(Path(source))) == 1:
        return Table(str(files[0]))
    return Table(source, config if has_config else None, split)


def _data_files(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.suffix in (".jsonl", ".csv", ".parquet")]


def _questions(table: Table) -> list[Any]:
    found = {key: values for key in _QUESTION_KEYS if (values := table.find(key)) is not None}
    if not found:
        raise _missing(table, "question", _QUESTION_KEYS)
    first, *others = found.values()
    if any(other != first for other in others):
        raise HyReaError(f"{table.source} has the columns {list(found)}, and each could be the question. {_REMEDY}")
    return first


def _answers(table: Table, key: str | None) -> list[Any]:
    if key:
        return table.column(key, _REMEDY)
    if (values := next(filter(None, map(table.find, _ANSWER_KEYS)), None)) is None:
        raise _missing(table, "answer", _ANSWER_KEYS)
    return values


def _missing(table: Table, role: str, keys: Sequence[str]) -> HyReaError:
    return HyReaError(
        f"{table.source} has no {role} column, such as {' or '.join(keys[:2])}; it has {table.names}. {_REMEDY}"
    )
