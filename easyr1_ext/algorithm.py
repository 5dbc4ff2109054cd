"""The rules for the `algorithm:` settings that both trainers have."""

from collections.abc import Collection, Iterator
from typing import Protocol

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.reward.function import PART_NAMES
from hyrea_plugins.reward.recipe_score import recipe_part_name

_DISCOUNTING_ESTIMATOR = "reinforce_plus_plus"
_WHY_NOT_ESTIMATOR = {
    "gae": "needs a critic, which would not see the latents",
    "remax": "needs a greedy baseline, which this trainer does not subtract rightly",
    "gdpo": "needs the reward's parts, which this trainer does not pass to it",
    "optimal_token_baseline": "needs `sum_pi_squared`, which this trainer does not pass to it",
    "tir_optimal_token_baseline": "needs `sum_pi_squared`, which this trainer does not pass to it",
}
# EasyR1's and verl's names for the whole reward. Each is its trainer's default for the group filter.
_WHOLE_REWARD_KEYS = ("overall", "reward")


class AlgorithmSection(Protocol):
    adv_estimator: str
    gamma: float
    lam: float


def estimator_conflicts(algorithm: AlgorithmSection, supported: Collection[str]) -> Iterator[str]:
    """`supported` has the trainer's estimators that need only one reward for each response."""
    estimator = algorithm.adv_estimator
    if estimator not in supported:
        why_not = _WHY_NOT_ESTIMATOR.get(estimator, "has not been checked with forced tokens")
        yield f"algorithm.adv_estimator must be one of {', '.join(supported)}. {estimator} {why_not}."
        return
    if algorithm.gamma != 1 and estimator != _DISCOUNTING_ESTIMATOR:
        yield f"algorithm.gamma would be ignored, since only {_DISCOUNTING_ESTIMATOR} discounts. Remove it."
    if algorithm.lam != 1:
        yield "algorithm.lam would be ignored, since only gae reads it. Remove it."


def group_filter_key(setting: str, key: str, uses_recipe_reward: bool) -> str:
    """The part of the reward that DAPO's group filter must read, for a recipe whose `setting` names `key`.

    The filter is meant to drop the groups that are all right or all wrong. Our format, latent and brevity terms would
    hide those from it. With the recipe's own reward function, it reads what it would read without HyRea.
    """
    if uses_recipe_reward:
        part = recipe_part_name("overall" if key in _WHOLE_REWARD_KEYS else key, PART_NAMES)
    elif key in (*_WHOLE_REWARD_KEYS, "acc"):
        part = "accuracy"
    elif key in PART_NAMES:
        part = key
    else:
        raise HyReaError(f"{setting} is {key!r}, but HyRea's reward has no such part. Set it to accuracy.")
    if part != key:
        print(f"HyRea: for {setting}={key}, the group filter reads the reward's part `{part}`.")
    return part
