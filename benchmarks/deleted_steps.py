"""The demo's control: the same cold start, with the chosen steps deleted instead of replaced by spans."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hyrea_plugins.demo import commands, pipeline
from hyrea_plugins.evaluation.store import read_runs
from hyrea_plugins.evaluation.table import format_table

MODEL = "deleted"


def train() -> None:
    """`llamafactory-cli`, with a `make_example` that leaves the ranges out."""
    from llamafactory.cli import main

    from llamafactory_ext import data

    stock = data.make_example

    def without(ids: Sequence[int], labels: Sequence[int], ranges: Sequence[tuple[int, int]], *rest: Any) -> Any:
        kept = [at for at in range(len(ids)) if not any(start <= at < end for start, end in ranges)]
        return stock([ids[at] for at in kept], [labels[at] for at in kept], [], *rest)

    data.make_example = without
    main()


def compare() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the output of `hyrea demo`")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cold_start = commands.cold_start(options.seed, output=MODEL)
    command = [sys.executable, str(Path(__file__).resolve()), *cold_start[cold_start.index("train") :]]
    pipeline.run_training("Training", MODEL, command, options.folder, commands.COLD_START_UPDATES)
    pipeline.run_evaluation("Evaluation", {**pipeline.MODELS, "Steps deleted": MODEL}, options.folder)
    print(format_table(read_runs(options.folder / "eval")))


if __name__ == "__main__":
    train() if sys.argv[1:2] == ["train"] else compare()
