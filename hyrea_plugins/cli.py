"""The `hyrea` command."""

import argparse
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from .errors import HyReaError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="hyrea", description="Hybrid latent and explicit reasoning.")
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "train and evaluate a tiny model through every stage, on the CPU and with no downloads"
    demo = commands.add_parser("demo", help=summary, description=summary)
    demo.add_argument("--output", type=Path, help="a new folder for the results (default: outputs/demo-DATE-TIME)")
    demo.add_argument("--seed", type=int, default=0, help="for the problems and the training (default: 0)")
    options = parser.parse_args(arguments)
    if not 0 <= options.seed < 1 << 31:
        demo.error("--seed must be from 0 to 2147483647")

    for number in (signal.SIGHUP, signal.SIGTERM):  # so that these clean up as Ctrl-C does
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        from .demo.pipeline import run_demo

        run_demo(options.output or Path("outputs", time.strftime("demo-%Y%m%d-%H%M%S")), options.seed)
    except (HyReaError, OSError) as error:
        print(f"hyrea: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nhyrea: stopped.", file=sys.stderr)
        return 130
    return 0
