"""Starts a HyRea job from a verl recipe on the driver, before Ray starts."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from hyrea_plugins.utils.frameworks import check_version
from hyrea_plugins.utils.stop_tokens import read_stop_ids

from ..job import GrpoJob, attach_job
from ..launch import (
    absolute_if_local,
    absolute_sources,
    preflight,
    read_model_spec,
    shared_conflicts,
    template_conflicts,
)
from ..options import read_options
from ..resume import claim_folder
from .reward_settings import adapt_reward_settings, algorithm_conflicts, reward_conflicts, uses_recipe_reward
from .table_check import check_table

if TYPE_CHECKING:
    from omegaconf import DictConfig

EXTERNAL_LIB = f"{__package__}.register"
AGENT_LOOP = "hyrea"


def validate_config(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def validate(config: DictConfig, *args: Any, **kwargs: Any) -> None:
        start_job(config)
        original(config, *args, **kwargs)

    return validate


def start_job(config: DictConfig) -> GrpoJob | None:
    """Checks a HyRea recipe, and attaches and returns its job. A stock recipe is left as it is."""
    section = config.get("hyrea")
    model_path = config.actor_rollout_ref.model.path
    spec = read_model_spec(model_path, is_hyrea_recipe=section is not None)
    if spec is None:
        return None
    options = read_options(section)
    check_version("verl")
    rollout = config.actor_rollout_ref.rollout
    job = GrpoJob(
        options=options,
        spec=spec,
        max_response_length=rollout.response_length,
        top_p=rollout.top_p,
        saved_stop_ids=read_stop_ids(model_path),
        uses_recipe_reward=uses_recipe_reward(config),
    )
    preflight(job, _conflicts(config))
    check_table()
    _make_paths_absolute(config)
    adapt_reward_settings(config)
    trainer = config.trainer
    resume_from = trainer.resume_from_path if trainer.resume_mode == "resume_path" else None
    claim_folder(trainer.default_local_dir, resume_from, model_path, "trainer.default_local_dir", job.grader_version)
    attach_job(job, config)
    return job


def _make_paths_absolute(config: DictConfig) -> None:
    config.data.train_files = absolute_sources(config.data.train_files)
    config.data.val_files = absolute_sources(config.data.val_files)
    config.actor_rollout_ref.model.path = absolute_if_local(config.actor_rollout_ref.model.path)
    config.trainer.default_local_dir = os.path.abspath(config.trainer.default_local_dir)
    if config.trainer.resume_from_path:
        config.trainer.resume_from_path = absolute_if_local(config.trainer.resume_from_path)


def _conflicts(config: DictConfig) -> Iterator[str]:
    model = config.actor_rollout_ref.model
    temperature = config.actor_rollout_ref.rollout.temperature
    yield from algorithm_conflicts(config)
    yield from shared_conflicts(temperature, model.path, model.tokenizer_path)
    yield from _rollout_conflicts(config)
    yield from _training_conflicts(config)
    yield from _prompt_conflicts(config)
    yield from reward_conflicts(config)


def _rollout_conflicts(config: DictConfig) -> Iterator[str]:
    model = config.actor_rollout_ref.model
    rollout = config.actor_rollout_ref.rollout
    libraries = [model.external_lib] if isinstance(model.external_lib, str) else model.external_lib
    if not libraries or EXTERNAL_LIB not in libraries:
        yield f"actor_rollout_ref.model.external_lib must name {EXTERNAL_LIB}."
    if rollout.agent.default_agent_loop != AGENT_LOOP:
        yield f"actor_rollout_ref.rollout.agent.default_agent_loop must be {AGENT_LOOP}."
    if rollout.name != "vllm":
        yield "actor_rollout_ref.rollout.name must be vllm."
    if rollout.data_parallel_size > 1:
        yield (
            "Latents are fetched from one engine. Set rollout.data_parallel_size to 1; verl still runs a replica for "
            "each group of GPUs."
        )
    if rollout.pipeline_model_parallel_size > 1 or model.mtp.enable or rollout.disaggregation.enabled:
        yield "vLLM cannot feed latents under pipeline parallelism, speculative decoding (mtp) or disaggregation."
    if rollout.multi_turn.enable:
        yield "A rollout is one turn, with no tools. Turn rollout.multi_turn.enable off."
    if any(config.skip[name].enable for name in ("rollout", "rollout_tq", "async_rollout")):
        yield "Saved rollouts would bring the latents of other weights. Turn the options under `skip` off."


def _prompt_conflicts(config: DictConfig) -> Iterator[str]:
    model = config.actor_rollout_ref.model
    options = dict(config.data.apply_chat_template_kwargs or {})
    settings = ["data.apply_chat_template_kwargs"] if options else []
    if model.custom_chat_template:
        options["chat_template"] = model.custom_chat_template
        settings.append("model.custom_chat_template")
    if settings:
        yield from template_conflicts(" with ".join(settings), model.path, model.trust_remote_code, options)


def _training_conflicts(config: DictConfig) -> Iterator[str]:
    actor = config.actor_rollout_ref.actor
    reference = config.actor_rollout_ref.ref
    rollout = config.actor_rollout_ref.rollout
    if not {actor.strategy, reference.strategy} <= {"fsdp", "fsdp2"}:
        yield "The actor's and the reference's strategy must be fsdp or fsdp2."
    if not config.trainer.use_v1 or config.trainer.v1.trainer_mode != "sync":
        yield "Only the synchronous trainer keeps latents. Set trainer.use_v1=true and trainer.v1.trainer_mode=sync."
    if config.critic.enable:
        yield "A critic would not see the latents. Turn critic.enable off."
    if config.distillation.enabled:
        yield "A distillation teacher would not see the latents. Turn distillation off."
    if _splits_rows(actor) or _splits_rows(reference) or actor.use_prefix_grouper:
        yield "Replay needs whole rows. Set ulysses_sequence_parallel_size to 1, and turn use_prefix_grouper off."
    correction = config.algorithm.get("rollout_correction")
    bypasses_actor = (correction and correction.get("bypass_mode")) or actor.policy_loss.loss_mode == "bypass_mode"
    if not rollout.calculate_log_probs or rollout.logprobs_mode != "processed_logprobs" or bypasses_actor:
        yield (
            "Each step compares the rollout's log-probabilities with the actor's. Keep rollout.calculate_log_probs on, "
            "rollout.logprobs_mode at processed_logprobs, and bypass_mode off, as rollout_correction and as loss_mode."
        )


def _splits_rows(policy: DictConfig) -> bool:
    """Whether the actor or the reference uses Ulysses sequence parallelism, which verl reads from two places."""
    sections = (policy, policy.get("fsdp_config", {}))
    return any(section.get("ulysses_sequence_parallel_size", 1) > 1 for section in sections)
