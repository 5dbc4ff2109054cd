"""What every process of a GRPO run knows about it, and how that gets there.

The driver builds one `GrpoJob` and attaches it to the trainer's config, which Ray pickles and sends on. Every process
that gets the config imports this module, which therefore imports neither torch nor transformers.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from hyrea_plugins.method.spec import Spec
from hyrea_plugins.reward.function import RewardFunction
from hyrea_plugins.reward.grader import GRADER_VERSION

from .options import GrpoOptions

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_ATTRIBUTE = "_hyrea_job"


@dataclass(frozen=True)
class GrpoJob:
    """The settings of a HyRea run, from its recipe and its starting model."""

    options: GrpoOptions
    spec: Spec
    max_response_length: int
    top_p: float  # of the training rollouts
    saved_stop_ids: tuple[int, ...] = ()  # from the model's generation config
    uses_recipe_reward: bool = False  # whether the recipe's own reward function scores the responses

    @property
    def grader_version(self) -> int | None:
        """The version of the built-in grader, or None if the run does not use it."""
        return None if self.uses_recipe_reward or self.options.grader else GRADER_VERSION

    def stop_ids(self, tokenizer: PreTrainedTokenizerBase) -> list[int]:
        """The tokens that end a response, for the rollout, the response mask and the reward alike."""
        return sorted({*self.saved_stop_ids, tokenizer.eos_token_id} - {None})

    def reward_function(self, tokenizer: PreTrainedTokenizerBase) -> RewardFunction:
        return RewardFunction(tokenizer, self.spec, self.options, self.max_response_length, self.stop_ids(tokenizer))


def attach_job(job: GrpoJob, *configs: object) -> None:
    """Attaches the job to a trainer's config, and to each section of it that the trainer hands on alone.

    The job becomes neither a dataclass field nor an OmegaConf key. So it is pickled with the config, but stays out of
    the logged settings and of vLLM's sampling parameters.
    """
    for config in configs:
        vars(config)[_ATTRIBUTE] = job


def find_job(config: object) -> GrpoJob | None:
    """The job that is attached to this config or section. A stock job has none."""
    return getattr(config, "__dict__", {}).get(_ATTRIBUTE)
