"""The `hyrea` command."""

import argparse
import io
import signal
import sys
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

from .errors import HyReaError
from .evaluation.arguments import add_eval, add_inspect, add_report
from .hook import install
from .utils.argument_types import bounded_number


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for each in (signal.SIGHUP, signal.SIGTERM):  # so that these clean up as Ctrl-C does
        if signal.getsignal(each) == signal.SIG_DFL:
            signal.signal(each, signal.default_int_handler)
    install()  # `pip install --target` and PYTHONPATH do not run .pth files
    try:
        options.run(options)
    except (HyReaError, OSError) as error:
        print(f"hyrea: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nhyrea: stopped.", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    """Each command imports its code as it runs, so that `--help` answers at once."""
    parser = argparse.ArgumentParser(prog="hyrea", description="Hybrid latent and explicit reasoning.")
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, run: Callable[[argparse.Namespace], None], summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(run=run)
        return command

    demo = add("demo", _demo, "train and evaluate a tiny model through every stage, on the CPU and with no downloads")
    demo.add_argument("--output", type=Path, help="a new folder for the results (default: outputs/demo-DATE-TIME)")
    demo.add_argument(
        "--seed", type=bounded_number(int, 0), default=0, help="for the problems and the training (default: 0)"
    )

    init = add("init", _init, "write the recipes to a folder, from which the training commands then work")
    init.add_argument("folder", type=Path)

    doctor = add("doctor", _doctor, "check the frameworks and their hooks; exit with 1 if a HyRea job could not run")
    doctor.add_argument("checkpoint", nargs="?", help="also check that each engine decodes it as the reference does")

    score = add("score", _score, "score a cold start's steps ahead of training, and print each stage's saving")
    score.add_argument("recipe", type=Path, help="a LLaMA-Factory recipe with `stage: hyrea`")
    score.add_argument("overrides", nargs="*", default=[], metavar="NAME=VALUE", help="as for `llamafactory-cli train`")
    score.add_argument(
        "--examples", type=bounded_number(int, 0), default=3, help="solutions to show step by step (default: 3)"
    )

    add_eval(add("eval", _eval, "answer benchmarks, then print the paper's table and write an HTML report"))
    add_report(add("report", _report, "print the table and write the report for all finished runs in a folder"))
    add_inspect(add("inspect", _inspect, "answer one question, and show what the LM head reads from each latent"))
    return parser


def _demo(options: argparse.Namespace) -> None:
    from .demo.pipeline import run_demo

    run_demo(options.output or Path("outputs", time.strftime("demo-%Y%m%d-%H%M%S")), options.seed)


def _init(options: argparse.Namespace) -> None:
    from .utils.recipes import run_init

    run_init(options.folder)


def _doctor(options: argparse.Namespace) -> None:
    from .doctor.command import run_doctor

    run_doctor(options.checkpoint)


def _eval(options: argparse.Namespace) -> None:
    from .evaluation.commands import run_eval

    run_eval(options)


def _report(options: argparse.Namespace) -> None:
    from .evaluation.commands import run_report

    run_report(options)


def _inspect(options: argparse.Namespace) -> None:
    from .evaluation.inspection import run_inspect

    run_inspect(options)


def _score(options: argparse.Namespace) -> None:
    if find_spec("llamafactory") is None:
        raise HyReaError('`hyrea score` needs LLaMA-Factory, which the extra `sft` installs: pip install ".[sft]"')
    options.recipe.stat()  # before the imports, which take seconds
    from llamafactory_ext.score import run_score

    run_score(options.recipe, options.overrides, options.examples)
