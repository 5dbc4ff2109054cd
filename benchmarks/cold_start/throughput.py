"""Compares the curriculum's last stage with stock SFT, in rows per second through `llamafactory-cli train`."""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from omegaconf import OmegaConf

from benchmarks.support.recipes import make_recipe
from hyrea_plugins.reward.answers import box_final_answer

if TYPE_CHECKING:
    from llamafactory_ext.recipe import Recipe

BATCH_SIZE = 8
SETTINGS = {"per_device_train_batch_size": BATCH_SIZE, "logging_steps": 1, "disable_tqdm": True}
UPDATE_LINE = re.compile(r"'loss': .*'learning_rate'")  # the trainer prints one after each update
QUOTED_LINES = 30  # from the end of a failed run's output


def time_last_updates(recipe: Recipe, folder: Path, updates: int) -> float:
    """Trains, and returns the seconds between the log lines that enclose that many updates at the end."""
    recipe_file = folder / "recipe.yaml"
    OmegaConf.save(recipe, recipe_file)
    command = [sys.executable, "-u", "-m", "llamafactory.cli", "train", str(recipe_file)]
    lines = []
    update_times = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout
        for line in process.stdout:
            lines.append(line)
            if UPDATE_LINE.search(line):
                update_times.append(time.perf_counter())
    if process.returncode:
        sys.exit("".join(lines[-QUOTED_LINES:]))
    return update_times[-1] - update_times[-1 - updates]


def read_rows(path: Path, count: int) -> list[dict[str, str]]:
    """Returns GSM8K's first rows as the cold start rewrites them, so that stock SFT too gets no calculator notes."""
    with path.open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in islice(file, count)]
    return [{**row, "answer": box_final_answer(row["answer"])} for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="GSM8K's train.jsonl")
    parser.add_argument("--updates", type=int, default=8, help="how many to time (default: 8)")
    parser.add_argument("--stages", type=int, default=10, help="hyrea.max_replaced_steps (default: 10)")
    args = parser.parse_args()

    rows = read_rows(args.data, args.updates * BATCH_SIZE)
    # The timed updates are one pass over the rows. Stock SFT warms up on a pass before it, and the cold start on its
    # earlier stages, each of which is one update shorter than the next.
    options = {"max_replaced_steps": args.stages, "data_growth": 1 / args.updates}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        data = folder / "rows.json"
        data.write_text(json.dumps(rows))
        stock_recipe = make_recipe(folder, args.model, data, stock=True, num_train_epochs=2, **SETTINGS)
        stock_rate = len(rows) / time_last_updates(stock_recipe, folder, args.updates)
        hyrea_recipe = make_recipe(folder, args.model, data, stock=False, hyrea=options, **SETTINGS)
        hyrea_rate = len(rows) / time_last_updates(hyrea_recipe, folder, args.updates)
    print(f"Rows per second: stock {stock_rate:.2f}, HyRea {hyrea_rate:.2f}, ratio {hyrea_rate / stock_rate:.2f}")


if __name__ == "__main__":
    main()
