"""verl's FSDP engine, for the actor and the reference, with latent replay."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from verl.workers.engine import FSDPEngineWithLMHead

from hyrea_plugins.method.replay import RecordedLatents, replay

from .agent_loop import LATENTS_KEY

if TYPE_CHECKING:
    from tensordict import TensorDict


class HyReaEngine(FSDPEngineWithLMHead):
    def forward_step(
        self, micro_batch: TensorDict, loss_function: Callable[..., object] | None, forward_only: bool
    ) -> object:
        """Runs the stock forward, with the rollout's vector as the input at each `<latent>`."""
        with replay(self.module, micro_batch["input_ids"].unbind(), _recorded_latents(micro_batch)):
            return super().forward_step(micro_batch, loss_function, forward_only)


def _recorded_latents(micro_batch: TensorDict) -> list[RecordedLatents | None]:
    """Each row's latents. The rows that verl pads a batch with get None: their `extra_fields` are a real row's.

    Only padding has an empty `loss_mask`. Rejection sampling can empty the `response_mask` of a real row too.
    """
    latents = []
    for entry, loss_mask in zip(micro_batch["extra_fields"], micro_batch["loss_mask"].unbind(), strict=True):
        extra_fields = entry if isinstance(entry, dict) else entry.data  # tensordict may wrap it in `NonTensorData`
        latents.append(extra_fields.get(LATENTS_KEY) if loss_mask.any() else None)
    return latents
