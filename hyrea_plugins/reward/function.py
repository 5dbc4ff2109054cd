"""The GRPO reward, from which equation 7 of the paper computes the advantages."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..errors import HyReaError
from ..method.spec import Spec
from ..method.thinking import check_user_tags
from .answers import boxed_answer
from .final_text import final_text
from .grader import GRADER_SECONDS, grade
from .pool import MAX_PROCESSES
from .recipe_score import is_fully_right, recipe_part_name
from .user_grader import UserGrader

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

PART_NAMES = ("overall", "accuracy", "format", "latent", "brevity", "switches", "spans", "tokens", "grader_timeout")
_MAX_GRADER_SECONDS = 3600


@dataclass(frozen=True)
class RewardOptions:
    """The reward's options in a recipe's `hyrea:` section. The paper names the first three parts, but no weights."""

    accuracy_weight: float = 0.8
    format_weight: float = 0.1
    latent_weight: float = 0.1
    target_switches: int = 4  # how many switches earn the whole latent reward
    brevity_weight: float = 0.0
    require_box: bool = True  # whether the format reward asks for a `\boxed{}`
    thinking_tags: tuple[str, ...] | None = None  # an opening and a closing tag besides the known ones
    grader: str | None = None  # a user's function, as `module:function` or `file.py:function`
    grader_seconds: float = GRADER_SECONDS
    # For a recipe with its own reward function: the entry that tells if an answer is right, and its value if so.
    accuracy_key: str | None = None
    full_score: float = 1.0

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
        check_user_tags(self.thinking_tags)

    def user_grader(self) -> UserGrader | None:
        return UserGrader(self.grader, self.grader_seconds) if self.grader else None


@dataclass(frozen=True)
class Sample:
    """A response, and what it responds to. Only a user's grader reads the last two."""

    response_ids: Sequence[int]
    gold: str
    prompt_ids: Sequence[int] = ()
    question: str = ""
    columns: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class RewardFunction:
    """Computes a response's reward from its token ids, so that a marker spelled out in other tokens earns nothing."""

    tokenizer: "PreTrainedTokenizerBase"
    spec: Spec
    options: RewardOptions
    max_tokens: int
    stop_ids: Sequence[int]

    def compute(self, sample: Sample) -> dict[str, float]:
        """Returns the reward under `overall`, with its parts before weighting and some figures for the log."""
        options = self.options
        text = self._final_text(sample.response_ids, sample.prompt_ids)
        score = 0.0 if text is None else self._grade(text, sample)
        parts = self._span_parts(sample.response_ids, accuracy=score or 0.0)
        parts["format"] = float(self._is_well_formed(sample.response_ids, text, options.require_box))
        parts["grader_timeout"] = float(score is None)
        task_reward = options.accuracy_weight * parts["accuracy"] + options.format_weight * parts["format"]
        return {"overall": self._add_span_terms(task_reward, parts), **parts}

    def compute_batch(self, samples: Sequence[Sample]) -> list[dict[str, float]]:
        """Calls `compute` on each sample, from as many threads as the grader can have subprocesses."""
        with ThreadPoolExecutor(MAX_PROCESSES) as threads:
            return list(threads.map(self.compute, samples))

    def add_to_recipe_score(
        self, score: float, entries: Mapping[str, object], response_ids: Sequence[int], prompt_ids: Sequence[int]
    ) -> dict[str, object]:
        """Like `compute`, with the score of a recipe's own reward function in place of the accuracy and format terms.

        `entries` is whatever else that function returned. They are passed on for the log.
        """
        options = self.options
        if not math.isfinite(score):
            raise HyReaError(f"The recipe's reward function gave the score {score}, which would spoil the gradient.")
        entries = {**entries, "overall": score}
        pays_for_spans = options.latent_weight > 0 or options.brevity_weight > 0
        is_right = is_fully_right(entries, options.accuracy_key, options.full_score, must_be_sure=pays_for_spans)
        parts = self._span_parts(response_ids, accuracy=float(is_right))
        text = self._final_text(response_ids, prompt_ids)
        parts["format"] = float(self._is_well_formed(response_ids, text, require_box=False))  # only for the log
        renamed = {recipe_part_name(name, PART_NAMES): value for name, value in entries.items()}
        return {**renamed, "overall": self._add_span_terms(score, parts), **parts}

    def _final_text(self, response_ids: Sequence[int], prompt_ids: Sequence[int]) -> str | None:
        if self._is_finished(response_ids):
            response_ids = response_ids[:-1]  # a stop token need not be a special one
        return final_text(self.tokenizer, response_ids, prompt_ids, self.options.thinking_tags)

    def _grade(self, text: str, sample: Sample) -> float | None:
        """A score from 0 to 1, or None if grading ran out of time or memory."""
        user_grader = self.options.user_grader()
        if user_grader is not None:
            return user_grader.score(text, sample.gold, sample.question, sample.columns)
        verdict = grade(text, sample.gold, seconds=self.options.grader_seconds)
        return None if verdict is None else float(verdict)

    def _span_parts(self, response_ids: Sequence[int], accuracy: float) -> dict[str, float]:
        """The latent and the brevity reward are in proportion to the accuracy, so a wrong answer earns neither."""
        switches = self.spec.count_switches(response_ids)
        target = self.options.target_switches
        return {
            "accuracy": accuracy,
            "latent": accuracy * min(switches, target) / target,
            "brevity": accuracy * max(0.0, 1 - len(response_ids) / self.max_tokens),
            "switches": float(switches),
            "spans": float(response_ids.count(self.spec.start_id)),
            "tokens": float(len(response_ids)),
        }

    def _add_span_terms(self, task_reward: float, parts: Mapping[str, float]) -> float:
        options = self.options
        return task_reward + options.latent_weight * parts["latent"] + options.brevity_weight * parts["brevity"]

    def _is_finished(self, response_ids: Sequence[int]) -> bool:
        return len(response_ids) > 0 and response_ids[-1] in self.stop_ids

    def _is_well_formed(self, response_ids: Sequence[int], text: str | None, require_box: bool) -> bool:
        """`text` is what follows the thinking, or None if that was never closed."""
        if text is None or not self._is_finished(response_ids):
            return False
        are_spans_closed = response_ids.count(self.spec.start_id) == response_ids.count(self.spec.end_id)
        has_answer = boxed_answer(text) is not None if require_box else bool(text.strip())
        return are_spans_closed and has_answer
