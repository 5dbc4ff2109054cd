"""Lets verl's reward workers score a rollout with the recipe's own function, and then adds HyRea's terms."""

from __future__ import annotations

import functools
import json
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from hyrea_plugins.errors import HyReaError

from ..job import find_job
from ..problems import COLUMNS_KEY

if TYPE_CHECKING:
    from verl.experimental.agent_loop import AgentLoopOutput, AgentLoopWorker

ComputeScore = Callable[..., Awaitable[None]]


def compute_score(original: ComputeScore) -> ComputeScore:
    """Wraps `AgentLoopWorker._compute_score`, which scores a rollout that its agent loop has left without a reward."""

    @functools.wraps(original)
    async def compute(
        worker: AgentLoopWorker, outputs: list[AgentLoopOutput], kwargs: dict[str, Any], **others: Any
    ) -> None:
        job = find_job(worker.config)
        if job is None:
            return await original(worker, outputs, kwargs, **others)
        from .agent_loop import LATENTS_KEY, HyReaOutput  # it imports the module that this wrapper is for

        output = outputs[-1]
        if not isinstance(output, HyReaOutput):
            raise HyReaError(
                "A rollout came from another agent loop than HyRea's, so its forced tokens would be in the loss. "
                "Remove the data's column `agent_name`."
            )
        if not job.uses_recipe_reward:
            return None
        latents = output.extra_fields.pop(LATENTS_KEY)  # verl would send them along, in `extra_info`
        await original(worker, outputs, _as_verl_row(kwargs), **others)
        output.extra_fields[LATENTS_KEY] = latents
        parts = job.reward_function(worker.tokenizer).add_to_recipe_score(
            float(output.reward_score), output.extra_fields["reward_extra_info"], output.response_ids, output.prompt_ids
        )
        output.set_reward(parts)
        return None

    return compute


def _as_verl_row(row: dict[str, Any]) -> dict[str, Any]:
    """Undoes the JSON of a row that HyRea has prepared. Data that verl has read itself stays as it is."""
    if COLUMNS_KEY not in row:
        return row
    columns = json.loads(row[COLUMNS_KEY])
    gold = json.loads(row["reward_model"]["ground_truth"])
    extra_info = columns.get("extra_info")
    if not isinstance(extra_info, dict):
        extra_info = columns
    return {**row, "reward_model": {**row["reward_model"], "ground_truth": gold}, "extra_info": extra_info}
