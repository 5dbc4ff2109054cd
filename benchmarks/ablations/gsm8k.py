"""Compares SFT, the cold start with and without readout, and deleting the steps, on GSM8K and at equal updates."""

import argparse
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from scipy.stats import bootstrap

from benchmarks.ablations.after_spans import Losses, Reading, held_out_rows, losses_after_spans
from benchmarks.ablations.variants import Variant, evaluate, print_table, train
from benchmarks.support.recipes import SHIPPED_RECIPE, write_dataset_info
from hyrea_plugins.evaluation.metrics import summarize
from hyrea_plugins.evaluation.store import Run

SFT = Variant("sft", "SFT", ("hyrea.max_replaced_steps=0",))
PAPER = Variant("paper", "Cold start")
READOUT = Variant("readout", "Cold start, readout", ("hyrea.readout_weight=1",))
DELETED = Variant("deleted", "Control: steps deleted", control="deleted")
VARIANTS = (SFT, PAPER, READOUT, DELETED)
# Each model, and what it reads in place of the two steps.
READINGS: tuple[tuple[Variant, Reading], ...] = (
    (SFT, "words"),
    (PAPER, "latents"),
    (PAPER, "placeholders"),
    (READOUT, "latents"),
    (READOUT, "placeholders"),
    (DELETED, "nothing"),
)
TRAINING_SETTINGS = ("per_device_train_batch_size=16", "learning_rate=1e-4", "warmup_steps=10", "save_steps=50")
EVALUATION_SETTINGS = ("--max-tokens", "256", "--batch-size", "330")


def print_answers(runs: Mapping[Variant, Run]) -> None:
    """Prints each variant's accuracy and length, and the tokens that it saves against SFT on the same problems."""
    sft_results = runs[SFT].results
    sft_tokens = np.array([result.tokens for result in sft_results.values()])
    lines = []
    for variant, run in runs.items():
        metrics = summarize(run)
        tokens = np.array([run.results[row].tokens for row in sft_results])
        switching_share = np.mean([result.switches > 0 for result in run.results.values()])
        lines.append(
            [
                variant.label,
                f"{metrics.accuracy:.1f} ({metrics.accuracy_low:.1f} to {metrics.accuracy_high:.1f})",
                f"{metrics.tokens:.1f}",
                format_ratio(100 * (sft_tokens - tokens), sft_tokens, ".1f"),
                f"{switching_share:.1%}",
                f"{metrics.cut_off:.1f}%",
            ]
        )
    print_table(["Method", "Acc", "#Tokens", "Saving, %", "Responses that switch", "Cut off"], lines)


def print_losses(losses: Mapping[tuple[Variant, Reading], Losses]) -> None:
    """Prints the loss per token after the replaced steps, for each model and reading, and against the control's."""
    control = losses[DELETED, "nothing"]
    lines = []
    for (variant, reading), (sums, token_counts) in losses.items():
        difference = format_ratio(sums - control.sums, token_counts, "+.3f")
        lines.append([variant.label, reading, f"{sums.sum() / token_counts.sum():.3f}", difference])
    print(f"\nOver {control.token_counts.sum():,} tokens in {len(control.sums):,} solutions:\n")
    print_table(["Model", "Reads the steps as", "Loss", "Less the control's"], lines)


def format_ratio(numerators: np.ndarray, denominators: np.ndarray, format_spec: str) -> str:
    """The ratio of the two sums, with a 95% interval from resampling the problems. It is a dash for the baseline."""
    if not numerators.any():
        return "-"
    ratio = _ratio_of_sums(numerators, denominators)
    resampled = bootstrap((numerators, denominators), _ratio_of_sums, paired=True, method="percentile", rng=0)
    low, high = resampled.confidence_interval
    return f"{ratio:{format_spec}} ({low:{format_spec}} to {high:{format_spec}})"


def _ratio_of_sums(numerators: np.ndarray, denominators: np.ndarray, axis: int = 0) -> np.ndarray:
    return numerators.sum(axis) / denominators.sum(axis)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub id, or an absolute path")
    parser.add_argument("train", type=Path, help="GSM8K's train.jsonl")
    parser.add_argument("test", type=Path, help="GSM8K's test.jsonl")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=2000, help="how many to train on")
    parser.add_argument("--updates", type=int, default=340, help="of 16 rows; the default is one pass in each stage")
    parser.add_argument("--problems", type=int, default=1319, help="how many to test on")
    parser.add_argument("--jobs", type=int, default=1, help="how many runs to do at a time")
    args = parser.parse_args()

    folder = args.folder.resolve()
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    write_dataset_info(folder, {"train": args.train, "test": args.test})
    shared_overrides = [
        f"model_name_or_path={args.model}",
        f"dataset_dir={folder}",
        "hyrea.max_replaced_steps=2",
        "preprocessing_num_workers=null",
    ]
    training = ["dataset=train", f"max_samples={args.rows}", f"max_steps={args.updates}", *TRAINING_SETTINGS]
    evaluation = ["--benchmark", f"gsm8k={args.test.resolve()}", "--limit", str(args.problems), *EVALUATION_SETTINGS]

    def train_and_evaluate(variant: Variant) -> Run:
        train(variant, [str(SHIPPED_RECIPE), *shared_overrides, *training], folder)
        return evaluate(variant, evaluation, folder)

    with ThreadPoolExecutor(args.jobs) as pool:
        runs = dict(zip(VARIANTS, pool.map(train_and_evaluate, VARIANTS), strict=True))
    rows = held_out_rows(SHIPPED_RECIPE, [*shared_overrides, "dataset=test", f"max_samples={args.problems}"])
    losses = {
        (variant, reading): losses_after_spans(folder / variant.name, rows, reading) for variant, reading in READINGS
    }
    print_answers(runs)
    print_losses(losses)


if __name__ == "__main__":
    main()
