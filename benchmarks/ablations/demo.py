"""Tests whether the latents carry anything: each variant replaces all five steps of the demo's task, on each seed."""

import argparse
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from statistics import fmean

from benchmarks.ablations.variants import Variant, evaluate, print_table, train
from hyrea_plugins.demo import commands, pipeline
from hyrea_plugins.evaluation.metrics import Metrics, summarize

SFT = Variant("sft", "SFT")
NO_READOUT = "hyrea.readout_weight=0"
COLD_STARTS = (
    Variant("entropy_readout", "Entropy, readout"),
    Variant("random_steps_readout", "Random, readout", ("hyrea.selection=random",)),
    Variant("coconut_readout", "Coconut, readout", ("hyrea.selection=first",)),
    Variant("entropy", "Entropy", (NO_READOUT,)),
    Variant("random_steps", "Random", ("hyrea.selection=random", NO_READOUT)),
    Variant("coconut", "Coconut", ("hyrea.selection=first", NO_READOUT)),
    Variant("plain_readout", "Control: plain token, readout", control="plain"),
    Variant("deleted", "Control: steps deleted", control="deleted"),
)
REPLACE_ALL_STEPS = ("hyrea.max_replaced_steps=5", "hyrea.max_replaced_share=1")
FLOAT32 = "bf16=false"
EVALUATION = (*commands.BENCHMARK, "--engine", "transformers", "--dtype", "float32", "--batch-size", "500")


def measure_variants(folder_by_seed: Mapping[int, Path], updates: int, jobs: int) -> dict[Variant, list[Metrics]]:
    """Returns each variant's metrics on each seed. SFT is trained first, since the cold starts begin from it."""

    def train_sft(seed: int) -> None:
        train(SFT, [*commands.sft(seed), FLOAT32], folder_by_seed[seed])

    def measure(variant: Variant, seed: int) -> Metrics:
        folder = folder_by_seed[seed]
        if variant != SFT:
            train(variant, [*commands.cold_start(seed), *REPLACE_ALL_STEPS, f"max_steps={updates}", FLOAT32], folder)
        return summarize(evaluate(variant, EVALUATION, folder))

    seeds = list(folder_by_seed)
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(train_sft, seeds))
        futures = {
            (variant, seed): pool.submit(measure, variant, seed)
            for variant, seed in product((*COLD_STARTS, SFT), seeds)
        }
    return {variant: [futures[variant, seed].result() for seed in seeds] for variant in (SFT, *COLD_STARTS)}


def format_cells(runs: Sequence[Metrics], sft_runs: Sequence[Metrics]) -> list[str]:
    """A variant's line of the results, from its metrics on each seed."""
    accuracies = [run.accuracy for run in runs]
    by_seed = ", ".join(f"{accuracy:.1f}" for accuracy in accuracies)
    tokens = fmean(run.tokens for run in runs)
    saving = 1 - tokens / fmean(run.tokens for run in sft_runs)
    return [f"{fmean(accuracies):.1f}", by_seed, f"{tokens:.1f}", f"{saving:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--updates", type=int, default=3200, help="in each cold start")
    parser.add_argument("--jobs", type=int, default=1, help="how many runs to do at a time")
    args = parser.parse_args()

    folder_by_seed = {seed: args.folder / f"seed-{seed}" for seed in args.seeds}
    for seed, folder in folder_by_seed.items():
        if not folder.exists():
            pipeline.prepare(folder, seed)
    results = measure_variants(folder_by_seed, args.updates, args.jobs)
    lines = [[variant.label, *format_cells(runs, results[SFT])] for variant, runs in results.items()]
    print_table(["Method", "Acc", "By seed", "#Tokens", "Saving"], lines)


if __name__ == "__main__":
    main()
