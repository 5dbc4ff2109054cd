"""The GRPO reward, from which equation 7 of the paper computes the advantages."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..errors import HyReaError
from ..method.spec import Spec
from .answers import boxed_answer
from .grader import GRADER_SECONDS, grade
from .pool import MAX_PROCESSES

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_MAX_GRADER_SECONDS = 3600


@dataclass(frozen=True)
class RewardOptions:
    """The reward's options in a recipe's `hyrea:` section. The paper names the first three parts, but no weights."""

    accuracy_weight: float = 0.8
    format_weight: float = 0.1
    latent_weight: float = 0.1
    target_switches: int = 4  # how many switches earn the whole latent reward
    brevity_weight: float = 0.0
    grader: str | None = None  # a user's function, as `module:function` or `file.py:function`
    grader_seconds: float = GRADER_SECONDS

    def __post_init__(self) -> None:
        if self.accuracy_weight <= self.format_weight:
            raise HyReaError(
                "hyrea.accuracy_weight must be above hyrea.format_weight, or a wrong answer could earn as much as a "
                "right one."
            )
        if self.target_switches < 1:
            raise HyReaError("hyrea.target_switches must be at least 1. For no latent reward, set latent_weight to 0.")
        if not 0 < self.grader_seconds <= _MAX_GRADER_SECONDS:
            raise HyReaError(f"hyrea.grader_seconds must be above 0, and at most {_MAX_GRADER_SECONDS}.")


@dataclass(frozen=True)
class RewardFunction:
    """Computes a response's reward from its token ids, so that a marker spelled out in other tokens earns nothing."""

    tokenizer: "PreTrainedTokenizerBase"
    spec: Spec
    options: RewardOptions
    max_tokens: int

    def compute(self, response: Sequence[int], gold: object) -> dict[str, float]:
        """Returns the reward under `overall`, with its parts before weighting and some figures for the log."""
        options = self.options
        text = self.tokenizer.decode(response, skip_special_tokens=True)
        verdict = grade(text, gold, options.grader, options.grader_seconds)
        switches = self.spec.count_switches(response)

        accuracy_reward = 1.0 if verdict else 0.0
        format_reward = 1.0 if self._is_well_formed(response, text) else 0.0
        # Only a right answer earns the other two.
        latent_reward = accuracy_reward * min(switches, options.target_switches) / options.target_switches
        brevity_reward = accuracy_reward * max(0.0, 1 - len(response) / self.max_tokens)
        overall = (
            options.accuracy_weight * accuracy_reward
            + options.format_weight * format_reward
            + options.latent_weight * latent_reward
            + options.brevity_weight * brevity_reward
        )
        return {
            "overall": overall,
            "accuracy": accuracy_reward,
            "format": format_reward,
            "latent": latent_reward,
            "brevity": brevity_reward,
            "switches": float(switches),
            "spans": float(response.count(self.spec.start_id)),
            "tokens": float(len(response)),
            "grader_timeout": float(verdict is None),
        }

    def compute_batch(self, responses: Sequence[Sequence[int]], golds: Sequence[object]) -> list[dict[str, float]]:
        """Calls `compute` on each response, from as many threads as the grader can have subprocesses."""
        with ThreadPoolExecutor(MAX_PROCESSES) as threads:
            return list(threads.map(self.compute, responses, golds))

    def _is_well_formed(self, response: Sequence[int], text: str) -> bool:
        is_finished = len(response) < self.max_tokens or response[-1] == self.tokenizer.eos_token_id
        are_spans_closed = response.count(self.spec.start_id) == response.count(self.spec.end_id)
        return is_finished and are_spans_closed and boxed_answer(text) is not None
