"""Whether the latents carry anything: the demo's task with all five steps replaced, in each way and over seeds."""

import argparse
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from statistics import fmean

from benchmarks.ablations.variants import Variant, evaluate, print_table, train
from hyrea_plugins.demo import commands, pipeline
from hyrea_plugins.evaluation.table import Metrics, summarise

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
EVALUATION = (*commands.BENCHMARK, "--engine", "transformers", "--dtype", "float32", "--batch-size", "500")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--updates", type=int, default=3200, help="of each cold start")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    options = parser.parse_args()
    folders = {seed: options.folder / f"seed-{seed}" for seed in options.seeds}
    for seed, folder in folders.items():
        if not folder.exists():
            pipeline.prepare(folder, seed)
    all_steps = ["hyrea.max_replaced_steps=5", "hyrea.max_replaced_share=1", f"max_steps={options.updates}"]

    def measure(variant: Variant, seed: int) -> Metrics:
        if variant != SFT:
            train(variant, [*commands.cold_start(seed), *all_steps, "bf16=false"], folders[seed])
        return summarise(evaluate(variant, EVALUATION, folders[seed]))

    variants = (*COLD_STARTS, SFT)
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda seed: train(SFT, [*commands.sft(seed), "bf16=false"], folders[seed]), folders))
        jobs = {(variant, seed): pool.submit(measure, variant, seed) for variant, seed in product(variants, folders)}
    results = {variant: [jobs[variant, seed].result() for seed in folders] for variant in (SFT, *COLD_STARTS)}
    rows = [[variant.label, *cells(seeds, results[SFT])] for variant, seeds in results.items()]
    print_table(["Method", "Acc", "By seed", "#Tokens", "Saving"], rows)


def cells(seeds: Sequence[Metrics], sft: Sequence[Metrics]) -> list[str]:
    accuracies, tokens = [each.accuracy for each in seeds], fmean(each.tokens for each in seeds)
    saving = 1 - tokens / fmean(each.tokens for each in sft)
    return [f"{fmean(accuracies):.1f}", ", ".join(f"{x:.1f}" for x in accuracies), f"{tokens:.1f}", f"{saving:.0%}"]


if __name__ == "__main__":
    main()
