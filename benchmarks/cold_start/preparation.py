"""Measures the time and memory to prepare rows, against stock SFT: loading, tokenizing, splitting and planning.

Entropy scoring is left out.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from benchmarks.support.recipes import make_recipe, send_output_to

if TYPE_CHECKING:
    from llamafactory_ext.recipe import Recipe

NO_SCORING = {"max_replaced_steps": 0}  # the rows are still split into steps


class Cost(NamedTuple):
    seconds: float
    memory_megabytes: float  # the growth of the main process's private memory
    disk_megabytes: float


def measure(folder: Path, model: str, data: Path, stock: bool) -> Cost:
    """Prepares the data in a new process, with an empty cache."""
    cache = folder / ("stock-cache" if stock else "hyrea-cache")
    os.environ["HF_DATASETS_CACHE"] = str(cache)
    recipe = make_recipe(folder, model, data, stock, hyrea=NO_SCORING)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run_in_child, recipe, cache, folder / "log").result()


def _run_in_child(recipe: Recipe, cache: Path, log: Path) -> Cost:
    send_output_to(log)
    from llamafactory_ext.stage import cold_start_job

    if "hyrea" not in recipe:
        return _prepare(recipe, cache)
    with cold_start_job(recipe) as job:
        return _prepare(job.recipe, cache)


def _prepare(recipe: Recipe, cache: Path) -> Cost:
    """Runs LLaMA-Factory's SFT workflow up to its datasets, and measures that last call."""
    from llamafactory.data import get_template_and_fix_tokenizer
    from llamafactory.model import load_tokenizer
    from llamafactory.train import tuner
    from llamafactory.train.sft import workflow

    model_args, data_args, training_args, _, _ = tuner.get_train_args(recipe)
    tokenizer_module = load_tokenizer(model_args)
    template = get_template_and_fix_tokenizer(tokenizer_module["tokenizer"], data_args)

    megabytes_before = _private_megabytes()
    start = time.perf_counter()
    datasets = workflow.get_dataset(template, model_args, data_args, training_args, stage="sft", **tokenizer_module)
    seconds = time.perf_counter() - start
    memory_megabytes = _private_megabytes() - megabytes_before
    del datasets  # only now, so that their memory was counted
    disk_megabytes = sum(path.stat().st_size for path in cache.rglob("*.arrow")) / 1e6
    return Cost(seconds, memory_megabytes, disk_megabytes)


def _private_megabytes() -> float:
    """This process's resident memory, without the files that it maps."""
    _, resident_pages, mapped_pages, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident_pages - mapped_pages) * resource.getpagesize() / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="only its tokenizer is used")
    parser.add_argument("data", type=Path, help="GSM8K's train.jsonl, whose rows are repeated")
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000])
    args = parser.parse_args()
    source_rows = [json.loads(line) for line in args.data.read_text(encoding="utf-8").splitlines()]

    print("   Rows  Seconds  ms per row  Time / stock  Memory, MB  Cache on disk, MB")
    for row_count in args.rows:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            data = folder / "rows.jsonl"
            with data.open("w") as file:
                file.writelines(json.dumps(row) + "\n" for row in islice(cycle(source_rows), row_count))
            stock = measure(folder, args.model, data, stock=True)
            ours = measure(folder, args.model, data, stock=False)
        times = f"{ours.seconds:9.1f}{1e3 * ours.seconds / row_count:12.2f}{ours.seconds / stock.seconds:14.2f}"
        print(f"{row_count:7}{times}{ours.memory_megabytes:12.0f}{ours.disk_megabytes:19.0f}")


if __name__ == "__main__":
    main()
