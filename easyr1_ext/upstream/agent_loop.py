"""verl's agent loop for one rollout: generate, take the forced tokens out of the loss, and compute the reward."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from unittest import mock

import torch
from verl.experimental.agent_loop import AgentLoopOutput
from verl.experimental.agent_loop import agent_loop as agent_loop_module
from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop

from hyrea_plugins.errors import HyReaError

from ..job import GrpoJob, find_job
from ..problems import read_sample
from .reward_settings import has_overlong_penalty

if TYPE_CHECKING:
    from omegaconf import DictConfig
    from transformers import PreTrainedTokenizerBase

LATENTS_KEY = "hyrea_latents"  # in a rollout's `extra_fields`


class HyReaOutput(AgentLoopOutput):
    """A rollout whose `response_mask` is 0 at the forced tokens."""

    def set_reward(self, parts: Mapping[str, Any]) -> None:
        self.reward_score = parts["overall"]
        self.extra_fields["reward_extra_info"] = dict(parts)

    def as_dict(self) -> dict[str, Any]:
        """Puts the reward on the last sampled token. On the forced one that may end a response, it could be lost."""
        fields = super().as_dict()
        if "rm_scores" in fields:
            last_sampled = fields["response_mask"].nonzero()[-1]
            fields["rm_scores"] = torch.zeros_like(fields["rm_scores"])
            fields["rm_scores"][last_sampled] = self.reward_score
        return fields


class HyReaAgentLoop(SingleTurnAgentLoop):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # verl picks a prompt builder by the model's type, and Qwen's fails on DeepSeek-R1-Distill-Qwen's tokenizer.
        # The default one applies the chat template, which is all that a single turn needs.
        make_builder = functools.partial(agent_loop_module.create_continuous_token_builder, model_family="default")
        with mock.patch.object(agent_loop_module, "create_continuous_token_builder", make_builder):
            super().__init__(*args, **kwargs)

    async def run(self, sampling_params: dict[str, Any], **kwargs: Any) -> HyReaOutput:
        job = find_job(self.config)
        if job is None:
            raise HyReaError(
                "HyRea's agent loop got a config that has not passed HyRea's start-up checks. Give the recipe a "
                "`hyrea:` section, and launch it with `python -m verl.trainer.main_ppo`."
            )
        if not self.config.actor_rollout_ref.rollout.ignore_eos:
            sampling_params = {**sampling_params, "stop_token_ids": job.stop_ids(self.tokenizer)}
        stock_output = await super().run(sampling_params, **kwargs)
        output = HyReaOutput.model_construct(stock_output.model_fields_set, **dict(stock_output))
        output.response_mask = [int(job.spec.is_sampled(token)) for token in output.response_ids]
        if not job.uses_recipe_reward:  # else `recipe_reward.py` takes over
            output.set_reward(await self._compute_reward(job, output, kwargs))
        return output

    async def _compute_reward(self, job: GrpoJob, output: HyReaOutput, row: Mapping[str, Any]) -> dict[str, float]:
        sample = read_sample(row, row["reward_model"]["ground_truth"], output.prompt_ids, output.response_ids)
        parts = await asyncio.to_thread(job.reward_function(self.tokenizer).compute, sample)
        if has_overlong_penalty(self.config):
            parts |= await _apply_overlong_penalty(self.config, self.tokenizer, output.response_ids, parts["overall"])
        return parts


async def _apply_overlong_penalty(
    config: DictConfig, tokenizer: PreTrainedTokenizerBase, response_ids: list[int], reward: float
) -> dict[str, float]:
    """Hands our reward to verl's DAPO manager. Returns the result under `overall`, with what that manager logs."""
    from verl.experimental.reward_loop.reward_manager.dapo import DAPORewardManager
    from verl.protocol import DataProto

    responses = torch.tensor([response_ids])
    data = DataProto.from_dict(
        tensors={"responses": responses, "attention_mask": torch.ones_like(responses)},
        non_tensors={"data_source": ["hyrea"], "reward_model": [{"ground_truth": None}]},
    )
    manager = DAPORewardManager(config, tokenizer, compute_score=lambda **_: {"score": reward})
    result = await manager.run_single(data)
    logged = {name: float(value) for name, value in result["reward_extra_info"].items() if name != "score"}
    return {**logged, "overall": float(result["reward_score"])}
