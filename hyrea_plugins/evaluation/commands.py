"""`hyrea eval` and `hyrea report`. torch takes seconds to import, so it is imported only once a model is needed."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from ..errors import HyReaError
from ..reward.user_grader import UserGrader
from ..utils.terminal import escape_control_characters
from .benchmarks import Benchmark, load_benchmark, split_label
from .catalog import DEFAULT_BENCHMARKS
from .grading import load_user_grader
from .regrading import regrade_runs
from .report import write_report
from .results_table import format_table
from .store import Run, read_runs
from .traces import NanOutput
from .trainer_logs import RewardCurves, reward_curves


def run_eval(options: Namespace) -> None:
    """Evaluates each model and shows the results. All input is read first, so a mistake shows before a model loads."""
    if options.samples > 1 and options.temperature == 0:
        raise HyReaError("--samples needs a --temperature above 0, or all samples would be the same.")
    curves = reward_curves(options.rewards)
    user_grader = load_user_grader(options.grader, options.grader_seconds)
    benchmarks = [
        load_benchmark(
            argument, options.seed, options.question_key, options.answer_key, options.limit, user_grader is not None
        )
        for argument in options.benchmark or DEFAULT_BENCHMARKS
    ]
    runs, failures = _evaluate_models(options, benchmarks, user_grader)
    if runs:
        _show_results(runs, options.output, curves)
    if failures:
        raise HyReaError(" ".join(failures))


def run_report(options: Namespace) -> None:
    """Shows the results of all finished runs in a folder."""
    curves = reward_curves(options.rewards)
    runs = regrade_runs(read_runs(options.folder), load_user_grader(options.grader))
    _show_results(runs, options.folder, curves)


def _evaluate_models(
    options: Namespace, benchmarks: Sequence[Benchmark], user_grader: UserGrader | None
) -> tuple[list[Run], list[str]]:
    """The finished runs, and a message for each model that gave none because its output was NaN."""
    from transformers.utils.logging import disable_progress_bar

    from .engine_factory import choose_resources, choose_settings
    from .model import EvaluatedModel
    from .plans import Evaluation
    from .runner import evaluate

    disable_progress_bar()
    planned = []
    for argument in options.models:
        label, name = split_label(argument)
        model = EvaluatedModel(name, options.system, options.thinking_tags, wants_box=user_grader is None)
        settings_per_mode = [
            choose_settings(options, mode, model, options.samples) for mode in dict.fromkeys(options.mode or ["hybrid"])
        ]
        evaluation = Evaluation(
            benchmarks,
            settings_per_mode,
            choose_resources(options, settings_per_mode),
            options.output,
            traces_per_run=options.browse,
            samples=options.samples,
            user_grader=user_grader,
            is_timed=options.time,
        )
        planned.append((label or name, model, evaluation))

    runs = []
    failures = []
    for label, model, evaluation in planned:
        try:
            runs += evaluate(label, model, evaluation)
        except NanOutput as error:
            failures.append(str(error))
    return runs, failures


def _show_results(runs: Sequence[Run], folder: Path, curves: RewardCurves) -> None:
    print(escape_control_characters(f"\n{format_table(runs)}\n", keep="\n"), flush=True)
    report_path = folder / "report.html"
    write_report(report_path, runs, curves)
    print(f"Report: {report_path}")
