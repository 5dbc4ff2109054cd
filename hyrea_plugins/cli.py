"""The `hyrea` command."""

import argparse
import signal
import sys
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from .errors import HyReaError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="hyrea", description="Hybrid latent and explicit reasoning.")
    commands = parser.add_subparsers(dest="command", required=True)

    summary = "train and evaluate a tiny model through every stage, on the CPU and with no downloads"
    demo = commands.add_parser("demo", help=summary, description=summary)
    demo.add_argument("--output", type=Path, help="a new folder for the results (default: outputs/demo-DATE-TIME)")
    demo.add_argument("--seed", type=_count, default=0, help="for the problems and the training (default: 0)")
    demo.set_defaults(run=_demo)

    summary = "score a cold start's steps ahead of training, and print the saving to expect at each stage"
    score = commands.add_parser("score", help=summary, description=summary)
    score.add_argument("recipe", type=Path, help="a LLaMA-Factory recipe with `stage: hyrea`")
    score.add_argument("overrides", nargs="*", default=[], metavar="NAME=VALUE", help="as for `llamafactory-cli train`")
    score.add_argument("--examples", type=_count, default=3, help="solutions to show step by step (default: 3)")
    score.set_defaults(run=_score)

    options = parser.parse_args(arguments)
    for number in (signal.SIGHUP, signal.SIGTERM):  # so that these clean up as Ctrl-C does
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        options.run(options)
    except (HyReaError, OSError) as error:
        print(f"hyrea: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nhyrea: stopped.", file=sys.stderr)
        return 130
    return 0


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) >= 1 << 31:
        raise argparse.ArgumentTypeError(f"must be a whole number from 0 to 2147483647, got {text!r}")
    return int(text)


def _demo(options: argparse.Namespace) -> None:
    from .demo.pipeline import run_demo

    run_demo(options.output or Path("outputs", time.strftime("demo-%Y%m%d-%H%M%S")), options.seed)


def _score(options: argparse.Namespace) -> None:
    if find_spec("llamafactory") is None:
        raise HyReaError('`hyrea score` needs LLaMA-Factory, which the extra `sft` installs: pip install ".[sft]"')
    options.recipe.stat()  # before the imports, which take seconds
    from llamafactory_ext.score import run_score

    run_score(options.recipe, options.overrides, options.examples)
