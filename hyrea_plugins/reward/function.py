"""The GRPO reward."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from ..errors import HyReaError
from ..method.spec import Spec
from .answers import boxed_answer
from .grader import GRADER_SECONDS, grade
from .pool import MAX_PROCESSES


@dataclass(frozen=True)
class RewardOptions:
    accuracy_weight: float = 0.8
    format_weight: float = 0.1
    latent_weight: float = 0.1
    target_switches: int = 4
    brevity_weight: float = 0.0
    grader: str | None = None
    grader_seconds: float = GRADER_SECONDS

    def __post_init__(self) -> None:
        if self.accuracy_weight <= self.format_weight:
            raise HyReaError(
                "hyrea.accuracy_weight must be above hyrea.format_weight, or a wrong answer could score as much as a "
                "right one."
            )
        if self.target_switches < 1:
            raise HyReaError("hyrea.target_switches must be at least 1. For no latent reward, set latent_weight to 0.")
        if not 0 < self.grader_seconds <= 3600:
            raise HyReaError("hyrea.grader_seconds must be above 0, and at most 3600.")


@dataclass(frozen=True)
class RewardFunction:
    """Works on token ids, so a marker spelt out in ordinary tokens earns nothing."""

    tokenizer: Any
    spec: Spec
    options: RewardOptions
    max_tokens: int

    def compute(self, response: Sequence[int], gold: object) -> dict[str, float]:
        """`overall` is the reward. The rest are its parts before weighting, and figures for the log."""
        options, spec = self.options, self.spec
        text = self.tokenizer.decode(response, skip_special_tokens=True)
        verdict = grade(text, gold, options.grader, options.grader_seconds)
        accuracy = float(bool(verdict))
        finished = len(response) < self.max_tokens or response[-1] == self.tokenizer.eos_token_id
        closed = response.count(spec.start_id) == response.count(spec.end_id)
        well_formed = float(finished and closed and boxed_answer(text) is not None)
        switches = spec.count_switches(response)
        latent = accuracy * min(switches, options.target_switches) / options.target_switches
        brevity = accuracy * max(0.0, 1 - len(response) / self.max_tokens)
        return {
            "overall": options.accuracy_weight * accuracy
            + options.format_weight * well_formed
            + options.latent_weight * latent
            + options.brevity_weight * brevity,
            "accuracy": accuracy,
            "format": well_formed,
            "latent": latent,
            "brevity": brevity,
            "switches": float(switches),
            "spans": float(response.count(spec.start_id)),
            "tokens": float(len(response)),
            "grader_timeout": float(verdict is None),
        }

    def compute_batch(self, responses: Sequence[Sequence[int]], golds: Sequence[object]) -> list[dict[str, float]]:
        with ThreadPoolExecutor(MAX_PROCESSES) as threads:
            return list(threads.map(self.compute, responses, golds))
