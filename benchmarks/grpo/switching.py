"""Tests whether GRPO teaches switching, on the demo's task, from a cold start that switches rarely.

It runs under whichever trainer is installed, and goes on where it was stopped.
"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.grpo import rare_spans
from hyrea_plugins.demo.commands import MAX_TOKENS
from tests.support import trainers

OVERRIDES_BY_REWARD = {
    "default": [],
    "no_latent_reward": ["hyrea.latent_weight=0"],
    "brevity": ["hyrea.brevity_weight=0.5"],
}
STEPS = 40
AVERAGED_STEPS = 5  # at the end of a run

Metrics = dict[str, float]


def train(folder: Path, model: Path, problems: Path, seed: int, overrides: Sequence[str]) -> dict[int, Metrics]:
    """Runs GRPO, unless the folder has a finished run. Returns the metrics of each step, by its number."""
    is_finished = (folder / trainers.LOG).exists() and STEPS in trainers.read_steps(folder)
    if not is_finished:
        command = trainers.command(
            *overrides,
            "hyrea.validation_rows=8",
            recipe=trainers.SHIPPED_RECIPE,
            model=model,
            problems=problems,
            seed=seed,
            steps=STEPS,
            prompt_length=64,
            response_length=MAX_TOKENS,
            batch=8,
            micro_batch=64,
            lr=2e-4,
            **trainers.ONLY_STEPS,
        )
        trainers.run(folder.name, command, folder, STEPS)
    return trainers.read_steps(folder)


def summarize(steps: Sequence[Metrics]) -> Metrics:
    """Returns the means over these steps, by the titles under which they are printed."""

    def mean(name: str) -> float:
        return fmean(step[f"reward/{name}"] for step in steps)

    return {
        "latent reward": mean("latent"),
        "accuracy": 100 * mean("accuracy"),
        "tokens per right answer": mean("tokens") / mean("accuracy"),
        "spans": mean("spans"),
        "switches": mean("switches"),
    }


def print_summaries(summaries_by_name: Mapping[str, Sequence[Metrics]]) -> None:
    print(f"The first step, then the last {AVERAGED_STEPS} of {STEPS}: the mean over the seeds, and the range")
    for name, summaries in summaries_by_name.items():
        cells = []
        for title in summaries[0]:
            values = [summary[title] for summary in summaries]
            cells.append(f"{title} {fmean(values):.2f} ({min(values):.2f} to {max(values):.2f})")
        print(f"{name}: {', '.join(cells)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the output of `hyrea demo`")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    args = parser.parse_args()

    demo = args.folder.resolve()
    model = demo / "rare"
    if not (model / "model.safetensors").exists():
        rare_spans.train(demo, model)

    summaries: dict[str, list[Metrics]] = {name: [] for name in ("start", *OVERRIDES_BY_REWARD)}
    for seed in args.seeds:
        for name, overrides in OVERRIDES_BY_REWARD.items():
            steps = train(demo / "switching" / f"{name}-{seed}", model, demo / "train.jsonl", seed, overrides)
            summaries["start"].append(summarize([steps[1]]))
            summaries[name].append(summarize(list(steps.values())[-AVERAGED_STEPS:]))
    print_summaries(summaries)


if __name__ == "__main__":
    main()
