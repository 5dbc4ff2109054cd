"""verl's FSDP engine, for the actor and the reference, with latent replay."""

from typing import Any

from verl.workers.engine import FSDPEngineWithLMHead

from hyrea_plugins.method.replay import replay

from .agent_loop import LATENTS


class HyReaEngine(FSDPEngineWithLMHead):
    def forward_step(self, micro_batch: Any, loss_function: Any, forward_only: bool) -> Any:
        latents = []
        for extra, mask in zip(micro_batch["extra_fields"], micro_batch["response_mask"].unbind(), strict=True):
            recorded = (extra if isinstance(extra, dict) else extra.data).get(LATENTS)
            # The rows that verl pads a batch with carry a copy of a real row's `extra_fields`.
            latents.append(recorded if mask.any() else None)
        with replay(self.module, micro_batch["input_ids"].unbind(), latents):
            return super().forward_step(micro_batch, loss_function, forward_only)
