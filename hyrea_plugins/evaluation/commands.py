"""`hyrea eval` and `hyrea report`. torch takes seconds to import, so it waits until a model is needed."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from ..utils.terminal import escape_control_characters
from .benchmarks import load_benchmark, split_label
from .names import TABLE_1
from .report import write_report
from .store import Run, read_runs
from .table import format_table
from .trainer_logs import reward_curves


def run_eval(options: Namespace) -> None:
    """All that can be wrong with the input shows before a model is loaded."""
    curves, keys = reward_curves(options.rewards), (options.question_key, options.answer_key)
    benchmarks = [load_benchmark(text, options.seed, *keys, options.limit) for text in options.benchmark or TABLE_1]

    from transformers.utils.logging import disable_progress_bar

    from .engine import read_resources, read_settings
    from .model import EvaluatedModel
    from .runs import Evaluation, evaluate

    disable_progress_bar()
    modes = [read_settings(options, mode) for mode in dict.fromkeys(options.mode or ["hybrid"])]
    evaluation = Evaluation(benchmarks, modes, read_resources(options, modes), options.output, options.browse)
    subjects = [
        (label or name, EvaluatedModel(name, options.system)) for label, name in map(split_label, options.models)
    ]
    runs = [run for label, subject in subjects for run in evaluate(label, subject, evaluation)]
    _show(runs, options.output, curves)


def run_report(options: Namespace) -> None:
    _show(read_runs(options.folder), options.folder, reward_curves(options.rewards))


def _show(runs: Sequence[Run], folder: Path, curves: dict[str, list[tuple[float, float]]]) -> None:
    print(escape_control_characters(f"\n{format_table(runs)}\n", keep="\n"), flush=True)
    write_report(folder / "report.html", runs, curves)
    print(f"Report: {folder / 'report.html'}")
