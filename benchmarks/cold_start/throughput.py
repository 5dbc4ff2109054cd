"""Rows per second through `llamafactory-cli train`: the curriculum's last stage against stock SFT, on the same rows."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from benchmarks.support.recipes import make_recipe
from hyrea_plugins.reward.answers import box_final_answer

BATCH = 8


def last_pass_seconds(recipe: dict[str, Any], folder: Path, updates: int) -> float:
    """Between the log lines that enclose the last `updates` updates."""
    OmegaConf.save(recipe, folder / "recipe.yaml")
    command = [sys.executable, "-u", "-m", "llamafactory.cli", "train", str(folder / "recipe.yaml")]
    times, lines = [], []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout or ():
            lines.append(line)
            if re.search(r"'loss': .*'learning_rate'", line):
                times.append(time.perf_counter())
    if process.returncode:
        sys.exit("".join(lines[-30:]))
    return times[-1] - times[-1 - updates]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="GSM8K's train.jsonl")
    parser.add_argument("--updates", type=int, default=8, help="to time (default: 8)")
    parser.add_argument("--stages", type=int, default=10, help="hyrea.max_replaced_steps (default: 10)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, options.data.open(encoding="utf-8") as file:
        folder, rows = Path(scratch), [json.loads(line) for line in islice(file, options.updates * BATCH)]
        # Stock gets the text that the cold start makes, with no calculator notes.
        (folder / "rows.json").write_text(
            json.dumps([{**row, "answer": box_final_answer(row["answer"])} for row in rows])
        )
        shared = {"per_device_train_batch_size": BATCH, "logging_steps": 1, "disable_tqdm": True}
        # Each earlier stage is one update shorter. Stock gets a pass to warm up.
        hyrea = {"max_replaced_steps": options.stages, "data_growth": 1 / options.updates}
        rates = []
        for stock, changes in ((True, {"num_train_epochs": 2}), (False, {"hyrea": hyrea})):
            recipe = make_recipe(folder, options.model, folder / "rows.json", stock, **shared, **changes)
            rates.append(len(rows) / last_pass_seconds(recipe, folder, options.updates))
    print(f"Rows per second: stock {rates[0]:.2f}, HyRea {rates[1]:.2f}, ratio {rates[1] / rates[0]:.2f}")


if __name__ == "__main__":
    main()
