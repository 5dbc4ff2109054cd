"""One rollout: generate, take the forced tokens out of the loss, and score."""

import asyncio
from typing import Any

from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop

from hyrea_plugins.method.spec import Spec
from hyrea_plugins.reward.function import RewardFunction
from hyrea_plugins.utils.recipe_options import parse_options

from ..options import GrpoOptions

LATENTS, SPEC = "hyrea_latents", "hyrea_spec"  # in a rollout's `extra_fields`


class HyReaAgentLoop(SingleTurnAgentLoop):
    async def run(self, sampling_params: dict[str, Any], **kwargs: Any) -> Any:
        output = await super().run(sampling_params, **kwargs)
        spec: Spec = output.extra_fields.pop(SPEC)
        output.response_mask = [int(spec.is_sampled(token)) for token in output.response_ids]
        scorer = RewardFunction(
            self.tokenizer, spec, parse_options(GrpoOptions, self.config.hyrea), self.response_length
        )
        score = await asyncio.to_thread(scorer.compute, output.response_ids, kwargs["reward_model"]["ground_truth"])
        output.reward_score = score["overall"]
        output.extra_fields["reward_extra_info"] = score
        return output
