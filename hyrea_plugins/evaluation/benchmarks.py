"""Loads the paper's benchmarks and users' own files as problems."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from ..data.problems import Problem, gold_as_text, row_columns, usable_problems
from ..data.tables import Table
from ..errors import HyReaError
from ..reward.answers import gold_answer
from . import multiple_choice
from .catalog import HUB_BENCHMARKS, HubBenchmark

# A file may have several of the question's columns, as long as they agree. Of the answer's columns, the first counts.
_QUESTION_KEYS = ("problem", "question", "query", "prompt")
_ANSWER_KEYS = ("answer", "final_answer", "reward_model.ground_truth", "ground_truth", "gold", "gt", "solution")
_REMEDY = "Name the columns with --question-key and --answer-key."


@dataclass(frozen=True)
class Benchmark:
    name: str
    source: str
    problems: dict[int, Problem]  # by row of the source, from 1
    is_multiple_choice: bool
    columns: dict[int, dict[str, object]] = field(default_factory=dict)  # each row's others, only for a user's grader


def load_benchmark(
    argument: str,
    seed: int = 0,
    question_key: str | None = None,
    answer_key: str | None = None,
    limit: int | None = None,
    for_user_grader: bool = False,
) -> Benchmark:
    """Loads one `--benchmark`: a benchmark's name, `NAME=SOURCE`, or a source as `Table` takes it.

    `seed` shuffles the choices of multiple-choice questions. The keys are ignored for the catalog's benchmarks.
    A user's grader gets the golds as they are written, and the `choices` of the user's own file as one more column.
    """
    label, source = split_label(argument)
    hub_benchmark = _look_up(label, source)
    if hub_benchmark is None:
        name = label or source
        table = _read_users_source(source)
    else:
        name = hub_benchmark.title
        question_key = answer_key = None
        if label:
            table = _read_local_copy(source, hub_benchmark)
        else:
            table = Table(hub_benchmark.hub_id, hub_benchmark.config, hub_benchmark.split)

    question_key = question_key or _find_question_key(table)
    questions = table.column(question_key, _REMEDY)
    used_keys = [question_key]
    choices = None if for_user_grader and hub_benchmark is None else _read_choices(table, answer_key)
    if choices is None:
        answer_key = answer_key or _find_answer_key(table)
        answers = table.column(answer_key, _REMEDY)
        used_keys.append(answer_key)
    else:
        questions, answers = multiple_choice.format_questions(questions, choices, seed)

    read_gold = gold_as_text if for_user_grader else gold_answer
    all_problems = dict(usable_problems(table.source, questions, answers, read_gold))
    problems = dict(islice(all_problems.items(), limit))
    columns = {row: row_columns(table.rows[row - 1], used_keys) for row in problems} if for_user_grader else {}
    return Benchmark(name, table.source, problems, is_multiple_choice=choices is not None, columns=columns)


def split_label(argument: str) -> tuple[str | None, str]:
    """Splits `LABEL=PATH` in two. The label of a bare `PATH` is None, and a path that exists may contain `=`."""
    label, _, path = argument.partition("=")
    if label and path and not Path(argument).exists():
        return label, path
    return None, argument


def _look_up(label: str | None, source: str) -> HubBenchmark | None:
    """The catalog's entry for `NAME` or `NAME=SOURCE`. A user's file that has a benchmark's name takes precedence."""
    if label:
        return HUB_BENCHMARKS.get(label.lower())
    if source.lower() in HUB_BENCHMARKS and not Path(source).is_file():
        return HUB_BENCHMARKS[source.lower()]
    return None


def _read_users_source(source: str) -> Table:
    is_bare_word = "/" not in source and not Path(source).suffix
    without_split = source.partition("@")[0]
    if is_bare_word and not Path(without_split).exists():
        raise HyReaError(f"{source} is neither a file nor one of the benchmarks: {', '.join(HUB_BENCHMARKS)}.")
    return Table(source, split="test")


def _read_local_copy(source: str, benchmark: HubBenchmark) -> Table:
    """Reads a file or a folder. A folder is a clone from the hub, whose card names its configs, or just holds files."""
    if benchmark.config and _card_names_config(source, benchmark.config):
        return Table(source, benchmark.config, benchmark.split)
    if Path(source).is_dir():
        data_files = [path for path in Path(source).iterdir() if path.suffix in (".jsonl", ".csv", ".parquet")]
        if len(data_files) == 1:
            return Table(str(data_files[0]))
    return Table(source, split=benchmark.split)


def _card_names_config(folder: str, config: str) -> bool:
    card = Path(folder, "README.md").expanduser()
    return card.is_file() and f"config_name: {config}".encode() in card.read_bytes()


def _find_question_key(table: Table) -> str:
    candidates = {key: table.find_column(key) for key in _QUESTION_KEYS}
    columns = {key: column for key, column in candidates.items() if column is not None}
    if not columns:
        raise _missing_column_error(table, "question", _QUESTION_KEYS)
    first, *others = columns.values()
    if any(other != first for other in others):
        raise HyReaError(f"{table.source} has the columns {list(columns)}, and each could be the question. {_REMEDY}")
    return next(iter(columns))


def _find_answer_key(table: Table) -> str:
    for key in _ANSWER_KEYS:
        if table.find_column(key) is not None:
            return key
    raise _missing_column_error(table, "answer", _ANSWER_KEYS)


def _read_choices(table: Table, answer_key: str | None) -> list[multiple_choice.Choices] | None:
    """Each row's choices, or None if the benchmark is not multiple-choice."""
    if multiple_choice.has_gpqa_layout(table):
        return multiple_choice.read_gpqa_choices(table)
    choice_cells = table.find_column("choices")
    if choice_cells is None:
        return None
    answers = table.column(answer_key or _find_answer_key(table), _REMEDY)
    return multiple_choice.read_mmlu_choices(table.source, choice_cells, answers)


def _missing_column_error(table: Table, role: str, usual_keys: Sequence[str]) -> HyReaError:
    examples = " or ".join(usual_keys[:2])
    return HyReaError(
        f"{table.source} has no {role} column, such as {examples}; it has {table.column_names}. {_REMEDY}"
    )
