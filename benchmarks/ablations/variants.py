"""Trains and evaluates the variants of an ablation with the shipped commands. A second run does only what is left."""

import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hyrea_plugins.demo.commands import EVALUATE, TRAIN
from hyrea_plugins.evaluation.store import Run, read_runs


@dataclass(frozen=True)
class Variant:
    name: str  # of its folder
    label: str
    overrides: tuple[str, ...] = ()
    control: str | None = None  # of controls.py


def train(variant: Variant, arguments: Sequence[str], folder: Path) -> None:
    """The cold start resumes by itself, also when it has finished, and refuses a folder that had another curriculum."""
    control = [sys.executable, str(Path(__file__).resolve().parents[1] / "controls.py"), variant.control or ""]
    command = [*(control if variant.control else TRAIN), *arguments, "deepspeed=null", *variant.overrides]
    _run([*command, f"output_dir={variant.name}"], folder, variant.name)


def evaluate(variant: Variant, arguments: Sequence[str], folder: Path) -> Run:
    output, mode = f"eval/{variant.name}", "placeholder" if variant.control == "plain" else "hybrid"
    _run([*EVALUATE, variant.name, *arguments, "--mode", mode, "--output", output], folder, f"{variant.name}-eval")
    return read_runs(folder / output)[-1]


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(row)} |")


def _run(command: Sequence[str], folder: Path, name: str) -> None:
    """On one device, since more would change the global batch."""
    device = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    log = folder / "logs" / f"{name}.log"
    with log.open("ab") as output:
        environment = {**os.environ, "CUDA_VISIBLE_DEVICES": device}
        if subprocess.run(command, cwd=folder, env=environment, stdout=output, stderr=output).returncode:
            raise SystemExit(f"{name} failed: see {log}")
    print(f"Done: {folder / name}", file=sys.stderr, flush=True)
