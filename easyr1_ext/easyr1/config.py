"""Adds `hyrea:` to EasyR1's config, and starts a HyRea job from it on the driver, before Ray starts."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.hook import require

from ..job import GrpoJob, attach_job
from ..launch import absolute_sources, preflight, read_model_spec, shared_conflicts
from ..options import read_options
from ..resume import claim_folder, keep_log

if TYPE_CHECKING:
    from verl.trainer.config import PPOConfig, TrainerConfig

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
    job = GrpoJob(read_options(config.hyrea), spec, data.max_response_length, worker.rollout.top_p)
    preflight(job, _conflicts(config))
    require("easyr1")  # again, for a script that sets `hyrea` after it has built the config
    _prepare_checkpoint_folder(config.trainer, model_path)
    data.train_files = absolute_sources(data.train_files)
    data.val_files = absolute_sources(data.val_files)
    attach_job(job, config, data, worker.rollout, worker.reward)


def _prepare_checkpoint_folder(trainer: "TrainerConfig", model_path: str) -> None:
    resume_from = trainer.load_checkpoint_path
    if resume_from and not Path(resume_from).exists():  # EasyR1 would start afresh
        raise HyReaError(f"There is no trainer.load_checkpoint_path {resume_from}.")
    trainer.post_init()  # gives the checkpoint folder its default
    claim_folder(trainer.save_checkpoint_path, resume_from, model_path, "trainer.save_checkpoint_path")
    for log_file in _LOG_FILES:
        keep_log(Path(trainer.save_checkpoint_path, log_file))


def _conflicts(config: "PPOConfig") -> Iterator[str]:
    algorithm = config.algorithm
    data = config.data
    worker = config.worker
    model = worker.actor.model
    yield from shared_conflicts(
        algorithm.adv_estimator, worker.rollout.temperature, model.model_path, model.tokenizer_path
    )
    if not (algorithm.disable_kl or algorithm.use_kl_loss):
        yield "A KL penalty in the reward would count forced tokens. Set algorithm.use_kl_loss or algorithm.disable_kl."
    if worker.actor.ulysses_size > 1:
        yield "Replay needs whole rows. Set worker.actor.ulysses_size to 1."
    if worker.reward.reward_function:
        yield (
            "HyRea's reward would be used in place of worker.reward.reward_function. Remove that; hyrea.grader names a "
            "grader of your own."
        )
    if data.format_prompt or data.override_chat_template:
        yield (
            "data.format_prompt and data.override_chat_template would ask in other words than the cold start did. "
            "Remove them."
        )
    if data.image_dir:
        yield "Latents travel in the place of images, so the data must be text. Remove data.image_dir."
    if worker.rollout.ignore_eos:
        yield "EasyR1 drops what follows the end token, spans too. Turn worker.rollout.ignore_eos off."
