"""A real model on GSM8K: SFT, the cold start with and without readout, and the steps deleted, at equal updates."""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from scipy.stats import bootstrap

from benchmarks.ablations.after_spans import held_out_rows, losses_after_spans
from benchmarks.ablations.variants import Variant, evaluate, print_table, train
from hyrea_plugins.evaluation.store import Run
from hyrea_plugins.evaluation.table import summarise
from hyrea_plugins.utils.recipes import RECIPES

SFT = Variant("sft", "SFT", ("hyrea.max_replaced_steps=0",))
PAPER = Variant("paper", "Cold start")
READOUT = Variant("readout", "Cold start, readout", ("hyrea.readout_weight=1",))
DELETED = Variant("deleted", "Control: steps deleted", control="deleted")
VARIANTS = (SFT, PAPER, READOUT, DELETED)
# Each model, and what it reads in place of the two steps.
READINGS = (
    (SFT, "words"),
    (PAPER, "latents"),
    (PAPER, "placeholders"),
    (READOUT, "latents"),
    (READOUT, "placeholders"),
    (DELETED, "nothing"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub id, or an absolute path")
    parser.add_argument("train", type=Path, help="GSM8K's train.jsonl")
    parser.add_argument("test", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--updates", type=int, default=340, help="of 16 rows; the default is one pass in each stage")
    parser.add_argument("--problems", type=int, default=1319)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    options = parser.parse_args()
    folder, test = options.folder.resolve(), options.test.resolve()
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    columns, files = {"prompt": "question", "response": "answer"}, {"train": options.train.resolve(), "test": test}
    datasets = {name: {"file_name": str(path), "columns": columns} for name, path in files.items()}
    (folder / "dataset_info.json").write_text(json.dumps(datasets))
    recipe = [str(RECIPES / "hyrea_sft.yaml"), f"model_name_or_path={options.model}", f"dataset_dir={folder}"]
    recipe += ["hyrea.max_replaced_steps=2", "preprocessing_num_workers=null"]
    training = [*recipe, "dataset=train", f"max_samples={options.rows}", f"max_steps={options.updates}"]
    training += ["per_device_train_batch_size=16", "learning_rate=1e-4", "warmup_steps=10", "save_steps=50"]
    evaluation = ["--benchmark", f"gsm8k={test}", "--limit", str(options.problems), "--max-tokens", "256"]

    def measure(variant: Variant) -> Run:
        train(variant, training, folder)
        return evaluate(variant, [*evaluation, "--batch-size", "330"], folder)

    with ThreadPoolExecutor(options.jobs) as pool:
        runs = list(pool.map(measure, VARIANTS))
    rows = held_out_rows([*recipe, "dataset=test", f"max_samples={options.problems}"])
    losses = [losses_after_spans(folder / variant.name, rows, reading) for variant, reading in READINGS]

    headings = ["Method", "Acc", "#Tokens", "Saving, %", "Responses that switch", "Cut off"]
    print_table(headings, [[each.label, *answers(run, runs[0])] for each, run in zip(VARIANTS, runs, strict=True)])
    table = [
        [variant.label, reading, f"{sums.sum() / counts.sum():.3f}", ratio(sums - losses[-1][0], counts, "+.3f")]
        for (variant, reading), (sums, counts) in zip(READINGS, losses, strict=True)
    ]
    print(f"\nOver {losses[0][1].sum():,} tokens in {len(rows):,} solutions:\n")
    print_table(["Model", "Reads the steps as", "Loss", "Less the control's"], table)


def answers(run: Run, sft: Run) -> list[str]:
    x, switched = summarise(run), np.mean([result.switches > 0 for result in run.results.values()])
    tokens, before = (np.array([each.results[row].tokens for row in sft.results]) for each in (run, sft))
    accuracy = f"{x.accuracy:.1f} ({x.accuracy_low:.1f} to {x.accuracy_high:.1f})"
    saving = ratio(100 * (before - tokens), before, ".1f")
    return [accuracy, f"{x.tokens:.1f}", saving, f"{switched:.1%}", f"{x.cut_off:.1f}%"]


def ratio(tops: np.ndarray, bottoms: np.ndarray, layout: str) -> str:
    """Of the sums, with a 95% interval from resampling the problems."""
    if not tops.any():
        return "-"

    def statistic(tops: np.ndarray, bottoms: np.ndarray, axis: int = 0) -> np.ndarray:
        return tops.sum(axis) / bottoms.sum(axis)

    low, high = bootstrap((tops, bottoms), statistic, paired=True, method="percentile", rng=0).confidence_interval
    return f"{statistic(tops, bottoms):{layout}} ({low:{layout}} to {high:{layout}})"


if __name__ == "__main__":
    main()
