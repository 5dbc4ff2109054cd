"""Reads what either trainer's `file` logger wrote during GRPO."""

import json
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from ..errors import HyReaError


def read_steps(logs: Sequence[Path]) -> dict[int, dict[str, float]]:
    """Each update's figures, under names such as `reward/accuracy`. A later log's replace those of an earlier one."""
    steps = {}
    for log in logs:
        lines = log.read_bytes().split(b"\n")
        for number, line in enumerate(lines, start=1):
            try:
                entry = json.loads(line.strip() or "{}")
                groups = {group: values for group, values in entry.items() if isinstance(values, dict)}
                flat = entry.get("data") or {f"{g}/{name}": x for g in groups for name, x in groups[g].items()}
                if "actor/grad_norm" in flat:
                    steps[int(entry["step"])] = flat
            except (ValueError, AttributeError, KeyError, TypeError) as error:
                if number < len(lines):  # the last may be half written
                    raise HyReaError(f"Line {number} of {log} is not from a trainer's file logger: {error}") from error
    return dict(sorted(steps.items()))


def reward_curves(logs: Sequence[Path]) -> dict[str, list[tuple[float, float]]]:
    """The paper's Figure 3."""
    steps = {step: figures for step, figures in read_steps(logs).items() if "reward/latent" in figures}
    if logs and not steps:
        raise HyReaError(f"{', '.join(map(str, logs))} has no step of a HyRea GRPO run.")
    names = ("accuracy", "format", "latent") if steps else ()
    for step, name in product(steps, names):
        value = steps[step].get(f"reward/{name}")
        if not isinstance(value, int | float) or not 0 <= value <= 1:
            raise HyReaError(f"The log's reward/{name} at step {step} is {value!r}, not a number from 0 to 1.")
    return {name: [(step, figures[f"reward/{name}"]) for step, figures in steps.items()] for name in names}
