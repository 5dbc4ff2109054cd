"""Whether GRPO teaches switching, on the demo's task, from a cold start that switches rarely.

It runs under whichever trainer is installed, and goes on where it was stopped.
"""

import argparse
from pathlib import Path
from statistics import fmean

from benchmarks.grpo import rare_spans
from hyrea_plugins.demo.commands import MAX_TOKENS
from tests.support import trainers

REWARDS = {
    "default": [],
    "no_latent_reward": ["hyrea.latent_weight=0"],
    "brevity": ["hyrea.brevity_weight=0.5"],
}
STEPS, WINDOW = 40, 5
SETTINGS = {"prompt_length": 64, "response_length": MAX_TOKENS, "batch": 8, "micro_batch": 64, "lr": 2e-4}


def summary(steps: list[dict[str, float]]) -> list[float]:
    latent, accuracy, tokens, spans, switches = (
        fmean(step[f"reward/{name}"] for step in steps)
        for name in ("latent", "accuracy", "tokens", "spans", "switches")
    )
    return [latent, 100 * accuracy, tokens / accuracy, spans, switches]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).resolve(), help="the output of `hyrea demo`")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    model, problems = options.folder / "rare", options.folder / "train.jsonl"
    if not (model / "model.safetensors").exists():
        rare_spans.train(options.folder, model)
    rows: dict[str, list[list[float]]] = {"start": [], **{name: [] for name in REWARDS}}
    for seed in options.seeds:
        for name, overrides in REWARDS.items():
            folder = options.folder / "switching" / f"{name}-{seed}"
            if not (folder / trainers.LOG).exists() or STEPS not in trainers.read_steps(folder):
                settings = {
                    "model": model,
                    "problems": problems,
                    "seed": seed,
                    "steps": STEPS,
                    **SETTINGS,
                    **trainers.ONLY_STEPS,
                }
                command = trainers.command(*overrides, "hyrea.validation_rows=8", **settings)
                trainers.run(folder.name, command, folder, STEPS)
            steps = trainers.read_steps(folder)
            rows["start"].append(summary([steps[1]]))
            rows[name].append(summary(list(steps.values())[-WINDOW:]))
    print(f"The first step, then the last {WINDOW} of {STEPS}: the mean over the seeds, and the range")
    for name, runs in rows.items():
        titles = ("latent reward", "accuracy", "tokens per right answer", "spans", "switches")
        cells = (
            f"{title} {fmean(x):.2f} ({min(x):.2f} to {max(x):.2f})" for title, *x in zip(titles, *runs, strict=True)
        )
        print(f"{name}: {', '.join(cells)}")


if __name__ == "__main__":
    main()
