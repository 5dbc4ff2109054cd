"""The `hyrea` command. Each subcommand imports its code only as it runs, so that `--help` answers at once."""

import io
import signal
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

from .errors import HyReaError
from .evaluation.arguments import add_eval_arguments, add_inspect_arguments, add_report_arguments
from .hook import install
from .utils.argument_types import bounded_number

_INTERRUPTED_STATUS = 128 + signal.SIGINT  # as a shell reports it


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a subcommand and returns the exit status. An error that the user can mend is printed with no traceback."""
    options = _make_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    _treat_termination_as_ctrl_c()
    install()  # `pip install --target` and PYTHONPATH do not run .pth files
    try:
        options.run(options)
    except (HyReaError, OSError) as error:
        print(f"hyrea: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nhyrea: stopped.", file=sys.stderr)
        return _INTERRUPTED_STATUS
    return 0


def _treat_termination_as_ctrl_c() -> None:
    """Makes SIGHUP and SIGTERM raise KeyboardInterrupt, so that a command cleans up after them too."""
    for signal_number in (signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(signal_number) == signal.SIG_DFL:
            signal.signal(signal_number, signal.default_int_handler)


def _make_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="hyrea", description="Hybrid latent and explicit reasoning.")
    subparsers = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, run: Callable[[Namespace], None], summary: str) -> ArgumentParser:
        command = subparsers.add_parser(name, help=summary, description=summary)
        command.set_defaults(run=run)
        return command

    demo = add_command(
        "demo", _demo, "train and evaluate a tiny model through every stage, on the CPU and with no downloads"
    )
    demo.add_argument("--output", type=Path, help="a new folder for the results (default: outputs/demo-DATE-TIME)")
    demo.add_argument(
        "--seed", type=bounded_number(int, 0), default=0, help="for the problems and the training (default: 0)"
    )

    init = add_command("init", _init, "write the recipes to a folder, from which the training commands then work")
    init.add_argument("folder", type=Path)

    doctor = add_command(
        "doctor", _doctor, "check the frameworks and their hooks; exit with 1 if a HyRea job could not run"
    )
    doctor.add_argument("checkpoint", nargs="?", help="also check that each engine decodes it as the reference does")

    score = add_command("score", _score, "score a cold start's steps ahead of training, and print each stage's saving")
    score.add_argument("recipe", type=Path, help="a LLaMA-Factory recipe with `stage: hyrea`")
    score.add_argument("overrides", nargs="*", default=[], metavar="NAME=VALUE", help="as for `llamafactory-cli train`")
    score.add_argument(
        "--examples", type=bounded_number(int, 0), default=3, help="solutions to show step by step (default: 3)"
    )

    evaluate = add_command("eval", _eval, "answer benchmarks, then print the paper's table and write an HTML report")
    add_eval_arguments(evaluate)

    report = add_command("report", _report, "print the table and write the report for all finished runs in a folder")
    add_report_arguments(report)

    inspect = add_command("inspect", _inspect, "answer one question, and show what the LM head reads from each latent")
    add_inspect_arguments(inspect)
    return parser


def _demo(options: Namespace) -> None:
    from .demo.pipeline import run_demo

    folder = options.output or Path("outputs", time.strftime("demo-%Y%m%d-%H%M%S"))
    run_demo(folder, options.seed)


def _init(options: Namespace) -> None:
    from .utils.recipes import run_init

    run_init(options.folder)


def _doctor(options: Namespace) -> None:
    from .doctor.command import run_doctor

    run_doctor(options.checkpoint)


def _eval(options: Namespace) -> None:
    from .evaluation.commands import run_eval

    run_eval(options)


def _report(options: Namespace) -> None:
    from .evaluation.commands import run_report

    run_report(options)


def _inspect(options: Namespace) -> None:
    from .evaluation.inspection import run_inspect

    run_inspect(options)


def _score(options: Namespace) -> None:
    if find_spec("llamafactory") is None:
        raise HyReaError('`hyrea score` needs LLaMA-Factory, which the extra `sft` installs: pip install ".[sft]"')
    options.recipe.stat()  # reports a missing recipe before the imports, which take seconds
    from llamafactory_ext.score import run_score

    run_score(options.recipe, options.overrides, options.examples)
