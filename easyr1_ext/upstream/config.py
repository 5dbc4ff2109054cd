"""Checks a verl recipe on the driver, before Ray starts."""

import functools
import os
from collections.abc import Callable
from typing import Any

from hyrea_plugins.utils.frameworks import check_version

from ..launch import absolute, preflight, shared_problems
from ..options import read_job
from ..resume import claim_folder

LIBRARY, AGENT_LOOP = f"{__package__}.register", "hyrea"


def validate_config(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def validate(config: Any, *args: Any, **kwargs: Any) -> None:
        model_path = config.actor_rollout_ref.model.path
        if job := read_job(config.get("hyrea"), model_path):
            check_version("verl")
            preflight("verl", job[0], _problems(config))
            trainer, data = config.trainer, config.data
            data.train_files, data.val_files = absolute(data.train_files), absolute(data.val_files)
            config.actor_rollout_ref.model.path = absolute(model_path)
            trainer.default_local_dir = os.path.abspath(trainer.default_local_dir)
            trainer.resume_from_path = absolute(trainer.resume_from_path)
            if job[0].grader:
                config.hyrea.grader = job[0].grader
            loaded = trainer.resume_from_path if trainer.resume_mode == "resume_path" else None
            claim_folder(trainer.default_local_dir, loaded, model_path, "trainer.default_local_dir")
        stock(config, *args, **kwargs)

    return validate


def _problems(config: Any) -> dict[str, Any]:
    model, actor, rollout, ref = (config.actor_rollout_ref[part] for part in ("model", "actor", "rollout", "ref"))
    libraries = [model.external_lib] if isinstance(model.external_lib, str) else model.external_lib or []
    rewards = config.reward.custom_reward_function.path, config.custom_reward_function.path
    slices = [part.get("ulysses_sequence_parallel_size", 1) for part in (actor, ref)]
    slices += [part.get("fsdp_config", {}).get("ulysses_sequence_parallel_size", 1) for part in (actor, ref)]
    is_synchronous = config.trainer.use_v1 and config.trainer.v1.trainer_mode == "sync"
    return {
        **shared_problems(config.algorithm.adv_estimator, rollout.temperature, model.path, model.tokenizer_path),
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
        "A critic would not see the latents. Turn critic.enable off.": config.critic.enable,
        "A KL penalty in the reward would count forced tokens. Use actor.use_kl_loss in place of "
        "algorithm.use_kl_in_reward.": config.algorithm.use_kl_in_reward,
        "Replay needs whole rows. Set ulysses_sequence_parallel_size to 1, and turn use_prefix_grouper off.": (
            max(slices) > 1 or actor.use_prefix_grouper
        ),
        "Latents are fetched from one engine. Set rollout.data_parallel_size to 1; verl still runs a replica for "
        "each group of GPUs.": rollout.data_parallel_size > 1,
        "Each step compares the rollout's log-probabilities with the actor's. Keep rollout.calculate_log_probs on, "
        "rollout.logprobs_mode at processed_logprobs, and rollout_correction.bypass_mode off.": (
            not rollout.calculate_log_probs
            or rollout.logprobs_mode != "processed_logprobs"
            or (config.algorithm.get("rollout_correction") or {}).get("bypass_mode")
        ),
        "vLLM cannot feed latents under pipeline parallelism, speculative decoding (mtp) or disaggregation.": (
            rollout.pipeline_model_parallel_size > 1 or model.mtp.enable or rollout.disaggregation.enabled
        ),
        "A rollout is one turn, with no tools. Turn rollout.multi_turn.enable off.": rollout.multi_turn.enable,
        "Saved rollouts would bring the latents of other weights. Turn the options under `skip` off.": any(
            config.skip[name].enable for name in ("rollout", "rollout_tq", "async_rollout")
        ),
        "HyRea's reward would be used in place of the custom reward function or reward model. Remove that; "
        "hyrea.grader names a grader of your own.": (any(rewards) or config.reward.reward_model.enable),
        "A distillation teacher would not see the latents. Turn distillation off.": config.distillation.enabled,
        "model.custom_chat_template and data.apply_chat_template_kwargs would ask in other words than the cold start "
        "did. Remove them.": (model.custom_chat_template or config.data.apply_chat_template_kwargs),
    }
