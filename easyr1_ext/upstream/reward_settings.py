"""verl's reward and algorithm settings: which reward a recipe asks for, and what would not take effect."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ..algorithm import estimator_conflicts, group_filter_key

if TYPE_CHECKING:
    from omegaconf import DictConfig

ESTIMATORS = (
    "grpo",
    "grpo_vectorized",
    "grpo_passk",
    "rloo",
    "rloo_vectorized",
    "opo",
    "gpg",
    "reinforce_plus_plus",
    "reinforce_plus_plus_baseline",
)
# verl's config still has these sections from its earlier releases, but its trainer reads none of them.
_NEW_HOME_OF_SECTION = {
    "custom_reward_function": "reward.custom_reward_function",
    "reward_model": "reward",
    "sandbox_fusion": "reward.sandbox_fusion",
}
_DEFAULT_KL_COEF = 0.001
_OVERLONG_KEYS = {"overlong_buffer_cfg", "max_resp_len"}


def has_verls_layout(config: DictConfig) -> bool:
    """Whether verl reads the data itself, as in its own recipes. `data.answer_key` is a setting of ours."""
    return config.data.get("answer_key") is None


def uses_recipe_reward(config: DictConfig) -> bool:
    """Whether verl scores the responses: with the recipe's function, or else with the scorer of each `data_source`."""
    return bool(config.reward.custom_reward_function.path) or has_verls_layout(config)


def has_overlong_penalty(config: DictConfig) -> bool:
    overlong_buffer = _manager_settings(config).get("overlong_buffer_cfg")
    return bool(overlong_buffer and overlong_buffer.get("enable"))


def adapt_reward_settings(config: DictConfig) -> None:
    """Makes the reward's settings hold in Ray's workers, and with HyRea's terms in the reward."""
    reward = config.reward
    for module in (reward.custom_reward_function, reward.reward_manager.module):
        if module.path and Path(module.path).expanduser().exists():
            module.path = str(Path(module.path).expanduser().absolute())
    if uses_recipe_reward(config) and reward.num_workers == 0:  # as in our recipes, whose reward needs none
        reward.num_workers = config.actor_rollout_ref.rollout.agent.num_workers
    group_filter = config.algorithm.get("filter_groups")
    if group_filter and group_filter.enable:
        setting = "algorithm.filter_groups.metric"
        group_filter.metric = group_filter_key(setting, group_filter.metric, uses_recipe_reward(config))


def algorithm_conflicts(config: DictConfig) -> Iterator[str]:
    algorithm = config.algorithm
    yield from estimator_conflicts(algorithm, ESTIMATORS)
    if algorithm.adv_estimator == "grpo_vectorized" and not algorithm.norm_adv_by_std_in_grpo:
        yield "grpo_vectorized would ignore algorithm.norm_adv_by_std_in_grpo. Set algorithm.adv_estimator to grpo."
    if algorithm.use_pf_ppo:
        yield "algorithm.use_pf_ppo would be ignored, since only gae reads it. Turn it off."
    if algorithm.use_kl_in_reward:
        yield (
            "A KL penalty in the reward would count forced tokens. Use actor.use_kl_loss in place of "
            "algorithm.use_kl_in_reward."
        )
    kl_ctrl = algorithm.kl_ctrl
    if algorithm.kl_penalty != "kl" or kl_ctrl.type != "fixed" or kl_ctrl.kl_coef not in (0, _DEFAULT_KL_COEF):
        yield (
            "algorithm.kl_penalty and algorithm.kl_ctrl would be ignored, since they are for a KL penalty in the "
            "reward. The KL loss reads actor.kl_loss_type and actor.kl_loss_coef."
        )
    group_filter = algorithm.get("filter_groups")
    if group_filter and group_filter.enable and group_filter.get("max_num_gen_batches", 0) > 0:
        yield "verl's trainer would ignore algorithm.filter_groups.max_num_gen_batches. Remove it."
    correction = algorithm.get("rollout_correction")
    if correction and correction.get("loss_type", "ppo_clip") != "ppo_clip":
        yield "algorithm.rollout_correction.loss_type would be ignored, since only bypass_mode reads it. Remove it."


def reward_conflicts(config: DictConfig) -> Iterator[str]:
    reward = config.reward
    for section, new_home in _NEW_HOME_OF_SECTION.items():
        for setting in _settings_with_values(config.get(section), section):
            yield f"verl's trainer would ignore {setting}. Its place is under `{new_home}`."
    if reward.reward_model.enable or reward.reward_model.enable_resource_pool:
        yield (
            "A reward model does not tell a right answer from a wrong one, which the latent reward needs. Turn "
            "reward.reward_model.enable and enable_resource_pool off."
        )
    if config.data.reward_fn_key != "data_source":
        yield "verl's reward managers would ignore data.reward_fn_key. Name that column data_source."
    yield from _function_conflicts(config)
    yield from _manager_conflicts(config)


def _function_conflicts(config: DictConfig) -> Iterator[str]:
    function = config.reward.custom_reward_function
    if not function.path and (function.name != "compute_score" or function.get("reward_kwargs")):
        yield "reward.custom_reward_function has no path, so its other settings would be ignored."
    if function.path and "://" not in function.path and not Path(function.path).expanduser().is_file():
        yield f"There is no reward.custom_reward_function.path {function.path}."
    if config.reward.sandbox_fusion.url and (function.path or not has_verls_layout(config)):
        yield (
            "reward.sandbox_fusion.url would be ignored, since only verl's own scorers read it. They are used when "
            "neither data.answer_key nor reward.custom_reward_function.path is set."
        )


def _manager_conflicts(config: DictConfig) -> Iterator[str]:
    manager = config.reward.reward_manager
    is_users_class = manager.source != "register"
    if manager.module.path and not is_users_class:
        yield "reward.reward_manager.module.path would be ignored. Set reward.reward_manager.source to importlib."
    if has_overlong_penalty(config) and not is_users_class and manager.name != "dapo":
        yield "The overlong penalty would be ignored. Set reward.reward_manager.name to dapo."
    if uses_recipe_reward(config):
        return
    if is_users_class or manager.name not in ("naive", "dapo"):
        yield (
            "With HyRea's reward, reward.reward_manager must be verl's naive or dapo. Another one needs your own "
            "reward.custom_reward_function.path, or data in verl's layout and no data.answer_key."
        )
    for name in sorted(_manager_settings(config).keys() - _OVERLONG_KEYS):
        yield f"HyRea's reward would ignore reward.reward_kwargs.{name}. Remove it."


def _manager_settings(config: DictConfig) -> Mapping[str, DictConfig]:
    return config.reward.get("reward_kwargs") or {}


def _settings_with_values(value: object, name: str) -> Iterator[str]:
    """The full names of a section's settings that are neither null nor off."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _settings_with_values(item, f"{name}.{key}")
    elif value is not None and value is not False:
        yield name
