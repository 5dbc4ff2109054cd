"""Adds `hyrea:` to EasyR1's config, and hands it on to the parts that Ray sends to other processes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hyrea_plugins.errors import HyReaError

from ..launch import absolute, preflight, shared_problems
from ..options import read_job
from ..resume import claim_folder, keep_log


def ppo_config(stock: Any) -> type:
    @dataclass
    class PPOConfig(stock):
        hyrea: dict[str, Any] | None = None

        def post_init(self) -> None:
            super().post_init()
            job = read_job(self.hyrea, self.worker.actor.model.model_path)
            if job is None:
                return
            preflight("easyr1", job[0], _problems(self))
            trainer, model = self.trainer, self.worker.actor.model.model_path
            loaded = trainer.load_checkpoint_path
            if loaded and not Path(loaded).exists():  # EasyR1 would start afresh
                raise HyReaError(f"There is no trainer.load_checkpoint_path {loaded}.")
            trainer.post_init()  # gives the checkpoint folder its default
            claim_folder(trainer.save_checkpoint_path, loaded, model, "trainer.save_checkpoint_path")
            for log in ("experiment_log.jsonl", "generations.log"):
                keep_log(Path(trainer.save_checkpoint_path, log))
            self.data.train_files, self.data.val_files = absolute(self.data.train_files), absolute(self.data.val_files)
            # Not fields, so they are pickled with their section but stay out of vLLM's sampling parameters.
            self.data.hyrea = self.worker.rollout.hyrea = job[0]
            self.worker.reward.hyrea = (*job, self.data.max_response_length)

    return PPOConfig


def _problems(config: Any) -> dict[str, Any]:
    algorithm, worker, data = config.algorithm, config.worker, config.data
    model = worker.actor.model
    return {
        **shared_problems(algorithm.adv_estimator, worker.rollout.temperature, model.model_path, model.tokenizer_path),
        "A KL penalty in the reward would count forced tokens. Set algorithm.use_kl_loss or algorithm.disable_kl.": (
            not (algorithm.disable_kl or algorithm.use_kl_loss)
        ),
        "Replay needs whole rows. Set worker.actor.ulysses_size to 1.": worker.actor.ulysses_size > 1,
        "HyRea's reward would be used in place of worker.reward.reward_function. Remove that; hyrea.grader names a "
        "grader of your own.": worker.reward.reward_function,
        "data.format_prompt and data.override_chat_template would ask in other words than the cold start did. Remove "
        "them.": data.format_prompt or data.override_chat_template,
        "Latents travel in the place of images, so the data must be text. Remove data.image_dir.": data.image_dir,
        "EasyR1 drops what follows the end token, spans too. Turn worker.rollout.ignore_eos off.": (
            worker.rollout.ignore_eos
        ),
    }
