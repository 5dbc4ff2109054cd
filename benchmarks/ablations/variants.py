"""Trains and evaluates the variants of an ablation with the shipped commands. A second run does only what is left."""

import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hyrea_plugins.demo.commands import EVALUATE, TRAIN
from hyrea_plugins.evaluation.store import Run, read_runs

CONTROLS_SCRIPT = Path(__file__).resolve().parents[1] / "controls.py"


@dataclass(frozen=True)
class Variant:
    """One way to train a model, and one line of the printed results."""

    name: str  # of its folder
    label: str
    overrides: tuple[str, ...] = ()
    control: str | None = None  # the first argument of controls.py, if that script trains it


def train(variant: Variant, arguments: Sequence[str], folder: Path) -> None:
    """Trains the variant into its own folder under `folder`. `arguments` are the recipe and the shared overrides.

    The cold start resumes by itself, also when it has finished, and refuses a folder that had another curriculum.
    """
    launcher = (sys.executable, str(CONTROLS_SCRIPT), variant.control) if variant.control else TRAIN
    command = [*launcher, *arguments, "deepspeed=null", *variant.overrides, f"output_dir={variant.name}"]
    _run(command, folder, variant.name)


def evaluate(variant: Variant, arguments: Sequence[str], folder: Path) -> Run:
    """Runs `hyrea eval` on the trained variant, in the mode that it was trained for."""
    output = f"eval/{variant.name}"
    mode = "placeholder" if variant.control == "plain" else "hybrid"
    _run([*EVALUATE, variant.name, *arguments, "--mode", mode, "--output", output], folder, f"{variant.name}-eval")
    return read_runs(folder / output)[-1]


def print_table(headings: Sequence[str], lines: Sequence[Sequence[str]]) -> None:
    """Prints it in Markdown."""
    for cells in (headings, ["---"] * len(headings), *lines):
        print(f"| {' | '.join(cells)} |")


def _run(command: Sequence[str], folder: Path, name: str) -> None:
    """Runs the command on one device, since more would change the global batch."""
    first_device = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": first_device}
    log = folder / "logs" / f"{name}.log"
    with log.open("ab") as output:
        process = subprocess.run(command, cwd=folder, env=environment, stdout=output, stderr=output)
    if process.returncode:
        raise SystemExit(f"{name} failed: see {log}")
    print(f"Done: {folder / name}", file=sys.stderr, flush=True)
