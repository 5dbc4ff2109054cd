"""The `hyrea` command."""

import argparse
import io
import signal
import sys
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from .arguments import number
from .errors import HyReaError
from .evaluation import arguments as evaluation
from .hook import install


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="hyrea", description="Hybrid latent and explicit reasoning.")
    commands = parser.add_subparsers(dest="command", required=True)

    summary = "train and evaluate a tiny model through every stage, on the CPU and with no downloads"
    demo = commands.add_parser("demo", help=summary, description=summary)
    demo.add_argument("--output", type=Path, help="a new folder for the results (default: outputs/demo-DATE-TIME)")
    demo.add_argument("--seed", type=number(int, 0), default=0, help="for the problems and the training (default: 0)")
    demo.set_defaults(run=_demo)

    summary = "write the recipes to a folder, from which the training commands then work"
    init = commands.add_parser("init", help=summary, description=summary)
    init.add_argument("folder", type=Path)
    init.set_defaults(run=_init)

    summary = "check the frameworks, their versions and their hooks; exit with 1 if a HyRea job could not run"
    doctor = commands.add_parser("doctor", help=summary, description=summary)
    doctor.add_argument("checkpoint", nargs="?", help="also check that each engine decodes it as the reference does")
    doctor.set_defaults(run=_doctor)

    summary = "score a cold start's steps ahead of training, and print the saving to expect at each stage"
    score = commands.add_parser("score", help=summary, description=summary)
    score.add_argument("recipe", type=Path, help="a LLaMA-Factory recipe with `stage: hyrea`")
    score.add_argument("overrides", nargs="*", default=[], metavar="NAME=VALUE", help="as for `llamafactory-cli train`")
    score.add_argument("--examples", type=number(int, 0), default=3, help="solutions to show step by step (default: 3)")
    score.set_defaults(run=_score)

    for name, summary, add_arguments in (
        ("eval", "answer benchmarks, then print the paper's table and write an HTML report", evaluation.add_eval),
        ("report", "print the table and write the report for all finished runs in a folder", evaluation.add_report),
        ("inspect", "answer one question, and show what the LM head reads from each latent", evaluation.add_inspect),
    ):
        command = commands.add_parser(name, help=summary, description=summary)
        add_arguments(command)
        command.set_defaults(run=_evaluation)

    options = parser.parse_args(arguments)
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


def _demo(options: argparse.Namespace) -> None:
    from .demo.pipeline import run_demo

    run_demo(options.output or Path("outputs", time.strftime("demo-%Y%m%d-%H%M%S")), options.seed)


def _init(options: argparse.Namespace) -> None:
    from .project import run_init

    run_init(options.folder)


def _doctor(options: argparse.Namespace) -> None:
    from .doctor.command import run_doctor

    run_doctor(options.checkpoint)


def _evaluation(options: argparse.Namespace) -> None:
    from .evaluation import commands

    getattr(commands, f"run_{options.command}")(options)


def _score(options: argparse.Namespace) -> None:
    if find_spec("llamafactory") is None:
        raise HyReaError('`hyrea score` needs LLaMA-Factory, which the extra `sft` installs: pip install ".[sft]"')
    options.recipe.stat()  # before the imports, which take seconds
    from llamafactory_ext.score import run_score

    run_score(options.recipe, options.overrides, options.examples)
