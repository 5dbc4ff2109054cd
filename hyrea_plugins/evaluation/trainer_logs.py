"""Reads what either trainer's `file` logger wrote during GRPO."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import HyReaError

RewardCurves = dict[str, list[tuple[float, float]]]  # the (step, mean reward) points of each part of the reward

_REWARD_PARTS = ("accuracy", "format", "latent")


def read_steps(logs: Sequence[Path]) -> dict[int, dict[str, float]]:
    """The metrics of each training step, under names such as `reward/accuracy`.

    Where the logs of a resumed run have the same step, the later log's counts.
    """
    steps = {}
    for log in logs:
        lines = log.read_bytes().split(b"\n")
        for line_number, line in enumerate(lines, start=1):
            try:
                entry = json.loads(line.strip() or "{}")
                metrics = _flat_metrics(entry)
                if "actor/grad_norm" in metrics:  # only a step that updated the model has it
                    steps[int(entry["step"])] = metrics
            except (ValueError, AttributeError, KeyError, TypeError) as error:
                if line_number < len(lines):  # the last line may be half written
                    raise HyReaError(
                        f"Line {line_number} of {log} is not from a trainer's file logger: {error}"
                    ) from error
    return dict(sorted(steps.items()))


def _flat_metrics(entry: dict[str, Any]) -> dict[str, float]:
    """verl logs flat names under `data`. EasyR1 nests them, as in `{"reward": {"accuracy": 0.5}}`."""
    if entry.get("data"):
        return entry["data"]
    metrics = {}
    for group, values in entry.items():
        if isinstance(values, dict):
            metrics.update({f"{group}/{name}": value for name, value in values.items()})
    return metrics


def reward_curves(logs: Sequence[Path]) -> RewardCurves:
    """The curves of Figure 3 of the paper, or none if no log is given."""
    if not logs:
        return {}
    steps = {step: metrics for step, metrics in read_steps(logs).items() if "reward/latent" in metrics}
    if not steps:
        raise HyReaError(f"{', '.join(map(str, logs))} has no step of a HyRea GRPO run.")
    curves: RewardCurves = {part: [] for part in _REWARD_PARTS}
    for step, metrics in steps.items():
        for part, points in curves.items():
            reward = metrics.get(f"reward/{part}")
            if not isinstance(reward, int | float) or not 0 <= reward <= 1:
                raise HyReaError(f"The log's reward/{part} at step {step} is {reward!r}, not a number from 0 to 1.")
            points.append((step, reward))
    return curves
