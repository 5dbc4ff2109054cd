"""verl's agent loop for one rollout: generate, take the forced tokens out of the loss, and compute the reward."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop

from hyrea_plugins.errors import HyReaError

from ..job import find_job

if TYPE_CHECKING:
    from verl.experimental.agent_loop import AgentLoopOutput

LATENTS_KEY = "hyrea_latents"  # in a rollout's `extra_fields`


class HyReaAgentLoop(SingleTurnAgentLoop):
    async def run(self, sampling_params: dict[str, Any], **kwargs: Any) -> AgentLoopOutput:
        job = find_job(self.config)
        if job is None:
            raise HyReaError(
                "HyRea's agent loop got a config that has not passed HyRea's start-up checks. Give the recipe a "
                "`hyrea:` section, and launch it with `python -m verl.trainer.main_ppo`."
            )
        output = await super().run(sampling_params, **kwargs)
        output.response_mask = [int(job.spec.is_sampled(token)) for token in output.response_ids]
        gold = kwargs["reward_model"]["ground_truth"]
        reward_function = job.reward_function(self.tokenizer)
        reward_parts = await asyncio.to_thread(reward_function.compute, output.response_ids, gold)
        output.reward_score = reward_parts["overall"]
        output.extra_fields["reward_extra_info"] = reward_parts
        return output
