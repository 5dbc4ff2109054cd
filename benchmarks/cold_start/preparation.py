"""Time and memory to prepare rows, against stock SFT: loading, tokenising, splitting and planning, with no scoring."""

import argparse
import json
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from benchmarks.support.recipes import make_recipe


def prepare(recipe: dict[str, Any], log: Path) -> tuple[float, float]:
    """Seconds, and the megabytes by which the process's own memory grew: files that it maps are not counted."""
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    from llamafactory.data import get_template_and_fix_tokenizer
    from llamafactory.model import load_tokenizer
    from llamafactory.train import tuner
    from llamafactory.train.sft import workflow

    from llamafactory_ext.stage import cold_start

    with cold_start(recipe) if "hyrea" in recipe else nullcontext() as job:
        model_args, data_args, args, _, _ = tuner.get_train_args(job.recipe if job else recipe)
        parts = load_tokenizer(model_args)
        template = get_template_and_fix_tokenizer(parts["tokenizer"], data_args)
        before, start = own_megabytes(), time.perf_counter()
        kept = workflow.get_dataset(template, model_args, data_args, args, stage="sft", **parts)
        found = time.perf_counter() - start, own_megabytes() - before
    del kept
    return found


def own_megabytes() -> float:
    _, resident, mapped, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - mapped) * resource.getpagesize() / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="only its tokenizer is used")
    parser.add_argument("data", type=Path, help="GSM8K's train.jsonl, whose rows are repeated")
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000])
    options = parser.parse_args()
    source = [json.loads(line) for line in options.data.read_text(encoding="utf-8").splitlines()]
    print("   Rows  Seconds  ms per row  Time / stock  Memory, MB  Cache on disk, MB")
    for count in options.rows:
        with tempfile.TemporaryDirectory() as scratch:
            folder, results = Path(scratch), []
            with (folder / "rows.jsonl").open("w") as file:
                file.writelines(json.dumps(row) + "\n" for row in islice(cycle(source), count))
            for stock in (True, False):
                os.environ["HF_DATASETS_CACHE"] = str(cache := folder / f"cache-{stock}")
                changes = {"hyrea": {"max_replaced_steps": 0}}  # which leaves out only the scoring
                recipe = make_recipe(folder, options.model, folder / "rows.jsonl", stock, **changes)
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    results.append(pool.submit(prepare, recipe, folder / "log").result())
            disk = sum(path.stat().st_size for path in cache.rglob("*.arrow")) / 1e6
        (plain, _), (seconds, memory) = results
        print(f"{count:7}{seconds:9.1f}{1e3 * seconds / count:12.2f}{seconds / plain:14.2f}{memory:12.0f}{disk:19.0f}")


if __name__ == "__main__":
    main()
