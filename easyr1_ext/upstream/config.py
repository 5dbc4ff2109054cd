"""Checks a verl recipe on the driver, before Ray starts."""

import functools
from collections.abc import Callable
from typing import Any

from hyrea_plugins.hook import require
from hyrea_plugins.versions import check_version

from ..options import read_job, refuse
from ..resume import claim_folder

LIBRARY, AGENT_LOOP = f"{__package__}.register", "hyrea"


def validate_config(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def validate(config: Any, *args: Any, **kwargs: Any) -> None:
        model_path = config.actor_rollout_ref.model.path
        if read_job(config.get("hyrea"), model_path):
            check_version("verl")
            check_version("vllm")
            _check(config)
            require("verl")
            if config.trainer.resume_mode == "auto":
                claim_folder(config.trainer.default_local_dir, model_path, "trainer.default_local_dir")
        stock(config, *args, **kwargs)

    return validate


def _check(config: Any) -> None:
    model, actor, rollout, ref = (config.actor_rollout_ref[part] for part in ("model", "actor", "rollout", "ref"))
    libraries = [model.external_lib] if isinstance(model.external_lib, str) else model.external_lib or []
    rewards = config.reward.custom_reward_function.path, config.custom_reward_function.path
    slices = [part.get("ulysses_sequence_parallel_size", 1) for part in (actor, ref)]
    slices += [part.get("fsdp_config", {}).get("ulysses_sequence_parallel_size", 1) for part in (actor, ref)]
    is_synchronous = config.trainer.use_v1 and config.trainer.v1.trainer_mode == "sync"
    refuse(
        {
            f"actor_rollout_ref.model.external_lib must name {LIBRARY}.": LIBRARY not in libraries,
            f"actor_rollout_ref.rollout.agent.default_agent_loop must be {AGENT_LOOP}.": (
                rollout.agent.default_agent_loop != AGENT_LOOP
            ),
            "actor_rollout_ref.rollout.name must be vllm.": rollout.name != "vllm",
            "The actor's and the reference's strategy must be fsdp or fsdp2.": (
                not {actor.strategy, ref.strategy} <= {"fsdp", "fsdp2"}
            ),
            "Only the synchronous trainer keeps latents. Set trainer.use_v1=true and trainer.v1.trainer_mode=sync.": (
                not is_synchronous
            ),
            "algorithm.adv_estimator must be grpo or rloo: the others need a critic, a second rollout, or a reward "
            "at each token.": config.algorithm.adv_estimator not in ("grpo", "rloo") or config.critic.enable,
            "A KL penalty in the reward would count forced tokens. Use actor.use_kl_loss in place of "
            "algorithm.use_kl_in_reward.": config.algorithm.use_kl_in_reward,
            "Replay needs whole rows. Set ulysses_sequence_parallel_size to 1, and turn use_prefix_grouper off.": (
                max(slices) > 1 or actor.use_prefix_grouper
            ),
            "Latents are fetched from one engine. Set rollout.data_parallel_size to 1; verl still runs a replica for "
            "each group of GPUs.": rollout.data_parallel_size > 1,
            "actor_rollout_ref.rollout.calculate_log_probs must stay true.": not rollout.calculate_log_probs,
            "HyRea's reward would be used in place of the custom reward function or reward model. Remove that.": (
                any(rewards) or config.reward.reward_model.enable
            ),
            "A distillation teacher would not see the latents. Turn distillation off.": config.distillation.enabled,
            "model.custom_chat_template would ask in other words than the cold start did. Remove it.": (
                model.custom_chat_template
            ),
        }
    )
