"""Adds `hyrea:` to EasyR1's config, and starts a HyRea job from it on the driver, before Ray starts."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.hook import require
from hyrea_plugins.utils.stop_tokens import read_stop_ids

from ..algorithm import estimator_conflicts, group_filter_key
from ..job import GrpoJob, attach_job
from ..launch import absolute_sources, preflight, read_model_spec, shared_conflicts, template_conflicts
from ..options import read_options
from ..resume import claim_folder, keep_log

if TYPE_CHECKING:
    from verl.trainer.config import AlgorithmConfig, PPOConfig, TrainerConfig
    from verl.workers.reward import RewardConfig

ESTIMATORS = ("grpo", "grpo_passk", "rloo", "reinforce_plus_plus")
LOSS_TYPES = ("default", "gspo", "gspo_token", "cispo", "sapo")
_LOG_FILES = ("experiment_log.jsonl", "generations.log")  # EasyR1's `FileLogger` empties them


def config_class(base: Any) -> type:
    """Subclasses `PPOConfig`."""

    @dataclass
    class HyReaConfig(base):
        hyrea: dict[str, Any] | None = None

        def __post_init__(self) -> None:
            """Checks the patch table. Python calls this, so it runs even if EasyR1 has renamed `post_init`."""
            if hasattr(base, "__post_init__"):
                super().__post_init__()
            if self.hyrea is not None:
                require("easyr1")

        def post_init(self) -> None:
            if hasattr(base, "post_init"):  # EasyR1 calls this on any config that has it, a stock job's too
                super().post_init()
            _start_job(self)

    return HyReaConfig


def _start_job(config: "PPOConfig") -> None:
    """Checks a HyRea recipe, and attaches its job. A stock recipe is left as it is."""
    data = config.data
    worker = config.worker
    model_path = worker.actor.model.model_path
    spec = read_model_spec(model_path, is_hyrea_recipe=config.hyrea is not None)
    if spec is None:
        return
    job = GrpoJob(
        options=read_options(config.hyrea),
        spec=spec,
        max_response_length=data.max_response_length,
        top_p=worker.rollout.top_p,
        saved_stop_ids=read_stop_ids(model_path),
        uses_recipe_reward=bool(worker.reward.reward_function),
    )
    preflight(job, _conflicts(config))
    require("easyr1")  # again, for a script that sets `hyrea` after it has built the config
    algorithm = config.algorithm
    if algorithm.online_filtering:
        algorithm.filter_key = group_filter_key("algorithm.filter_key", algorithm.filter_key, job.uses_recipe_reward)
    _prepare_checkpoint_folder(config.trainer, model_path, job)
    data.train_files = absolute_sources(data.train_files)
    data.val_files = absolute_sources(data.val_files)
    attach_job(job, config, data, worker.rollout, worker.reward)


def _prepare_checkpoint_folder(trainer: "TrainerConfig", model_path: str, job: GrpoJob) -> None:
    resume_from = trainer.load_checkpoint_path
    if resume_from and not Path(resume_from).exists():  # EasyR1 would start afresh
        raise HyReaError(f"There is no trainer.load_checkpoint_path {resume_from}.")
    trainer.post_init()  # gives the checkpoint folder its default
    claim_folder(
        trainer.save_checkpoint_path, resume_from, model_path, "trainer.save_checkpoint_path", job.grader_version
    )
    for log_file in _LOG_FILES:
        keep_log(Path(trainer.save_checkpoint_path, log_file))


def _conflicts(config: "PPOConfig") -> Iterator[str]:
    worker = config.worker
    model = worker.actor.model
    yield from _algorithm_conflicts(config.algorithm)
    yield from shared_conflicts(worker.rollout.temperature, model.model_path, model.tokenizer_path)
    yield from _reward_conflicts(worker.reward)
    yield from _prompt_conflicts(config)
    if worker.actor.loss_type not in LOSS_TYPES:  # EasyR1 would take it for the default
        yield f"worker.actor.loss_type must be one of {', '.join(LOSS_TYPES)}."
    if worker.actor.ulysses_size > 1:
        yield "Replay needs whole rows. Set worker.actor.ulysses_size to 1."
    if worker.rollout.ignore_eos:
        yield "EasyR1 drops what follows the end token, spans too. Turn worker.rollout.ignore_eos off."


def _algorithm_conflicts(algorithm: "AlgorithmConfig") -> Iterator[str]:
    yield from estimator_conflicts(algorithm, ESTIMATORS)
    if algorithm.disable_kl:
        return
    if not algorithm.use_kl_loss:
        yield "A KL penalty in the reward would count forced tokens. Set algorithm.use_kl_loss or algorithm.disable_kl."
    if algorithm.kl_type != "fixed":
        yield "The KL loss would ignore algorithm.kl_type, and keep algorithm.kl_coef fixed. Remove it."
    if algorithm.kl_penalty == "full":
        yield "algorithm.kl_penalty=full sums over a whole row, forced tokens and padding too. Use low_var_kl."


def _reward_conflicts(reward: "RewardConfig") -> Iterator[str]:
    if reward.reward_function:
        file = reward.reward_function.rsplit(":", maxsplit=1)[0]
        if not Path(file).is_file():
            yield f"There is no worker.reward.reward_function {file}."
    elif reward.reward_function_kwargs or not reward.skip_special_tokens:
        yield (
            "worker.reward.reward_function_kwargs and skip_special_tokens would be ignored, since the recipe has no "
            "worker.reward.reward_function. Remove them."
        )


def _prompt_conflicts(config: "PPOConfig") -> Iterator[str]:
    data = config.data
    model = config.worker.actor.model
    if data.image_dir:
        yield "Latents travel in the place of images, so the data must be text. Remove data.image_dir."
    if data.format_prompt and not Path(data.format_prompt).is_file():  # EasyR1 would go on without it
        yield f"There is no data.format_prompt {data.format_prompt}."
    if data.override_chat_template and not Path(data.override_chat_template).is_file():
        yield f"There is no data.override_chat_template {data.override_chat_template}."
    elif data.override_chat_template:
        options = {"chat_template": Path(data.override_chat_template).read_text(encoding="utf-8")}
        yield from template_conflicts("data.override_chat_template", model.model_path, model.trust_remote_code, options)
