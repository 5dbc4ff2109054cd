"""Adds `hyrea:` to EasyR1's config, and hands it on to the parts that Ray sends to other processes."""

from dataclasses import dataclass
from typing import Any

from hyrea_plugins.hook import require
from hyrea_plugins.versions import check_version

from ..options import read_job, refuse
from ..resume import claim_folder


def ppo_config(stock: Any) -> type:
    @dataclass
    class PPOConfig(stock):
        hyrea: dict[str, Any] | None = None

        def post_init(self) -> None:
            super().post_init()
            job = read_job(self.hyrea, self.worker.actor.model.model_path)
            if job is None:
                return
            _check(self)
            check_version("vllm")
            require("easyr1")
            trainer = self.trainer
            trainer.post_init()  # gives the checkpoint folder its default
            if trainer.find_last_checkpoint and not trainer.load_checkpoint_path:
                model = self.worker.actor.model.model_path
                claim_folder(trainer.save_checkpoint_path, model, "trainer.save_checkpoint_path")
            # Not fields, so they are pickled with their section but stay out of vLLM's sampling parameters.
            self.data.hyrea = self.worker.rollout.hyrea = job[0]
            self.worker.reward.hyrea = (*job, self.data.max_response_length)

    return PPOConfig


def _check(config: Any) -> None:
    algorithm, worker = config.algorithm, config.worker
    refuse(
        {
            "algorithm.adv_estimator must be grpo or rloo: the others need a critic, a second rollout, or a reward "
            "at each token.": algorithm.adv_estimator not in ("grpo", "rloo"),
            "A KL penalty in the reward would count forced tokens. Set algorithm.use_kl_loss or "
            "algorithm.disable_kl.": not (algorithm.disable_kl or algorithm.use_kl_loss),
            "Replay needs whole rows. Set worker.actor.ulysses_size to 1.": worker.actor.ulysses_size > 1,
            "HyRea's reward would be used in place of worker.reward.reward_function. Remove "
            "that.": worker.reward.reward_function,
            "data.format_prompt and data.override_chat_template would ask in other words than the cold start did. "
            "Remove them.": config.data.format_prompt or config.data.override_chat_template,
        }
    )
