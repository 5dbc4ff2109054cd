"""`hyrea eval` and `hyrea report`. torch takes seconds to import, so it is imported only once a model is needed."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from ..utils.terminal import escape_control_characters
from .benchmarks import Benchmark, load_benchmark, split_label
from .catalog import DEFAULT_BENCHMARKS
from .report import write_report
from .results_table import format_table
from .store import Run, read_runs
from .trainer_logs import RewardCurves, reward_curves


def run_eval(options: Namespace) -> None:
    """Evaluates each model and shows the results. All input is read first, so a mistake shows before a model loads."""
    curves = reward_curves(options.rewards)
    benchmarks = [
        load_benchmark(argument, options.seed, options.question_key, options.answer_key, options.limit)
        for argument in options.benchmark or DEFAULT_BENCHMARKS
    ]
    runs = _evaluate_models(options, benchmarks)
    _show_results(runs, options.output, curves)


def run_report(options: Namespace) -> None:
    """Shows the results of all finished runs in a folder."""
    _show_results(read_runs(options.folder), options.folder, reward_curves(options.rewards))


def _evaluate_models(options: Namespace, benchmarks: Sequence[Benchmark]) -> list[Run]:
    from transformers.utils.logging import disable_progress_bar

    from .engine_factory import choose_resources, choose_settings
    from .model import EvaluatedModel
    from .runner import Evaluation, evaluate

    disable_progress_bar()
    distinct_modes = dict.fromkeys(options.mode or ["hybrid"])
    settings_per_mode = [choose_settings(options, mode) for mode in distinct_modes]
    resources = choose_resources(options, settings_per_mode)
    evaluation = Evaluation(benchmarks, settings_per_mode, resources, options.output, traces_per_run=options.browse)

    labeled_models = []
    for argument in options.models:
        label, name = split_label(argument)
        labeled_models.append((label or name, EvaluatedModel(name, options.system)))

    runs = []
    for label, model in labeled_models:
        runs += evaluate(label, model, evaluation)
    return runs


def _show_results(runs: Sequence[Run], folder: Path, curves: RewardCurves) -> None:
    print(escape_control_characters(f"\n{format_table(runs)}\n", keep="\n"), flush=True)
    report_path = folder / "report.html"
    write_report(report_path, runs, curves)
    print(f"Report: {report_path}")
