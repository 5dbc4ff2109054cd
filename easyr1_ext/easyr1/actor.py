"""EasyR1's actor and reference policy, with latent replay."""

from typing import Any

import torch

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.replay import replay
from hyrea_plugins.method.spec import find_spec

from .rollout import CARRIER, LATENTS


def actor_class(stock: Any) -> type:
    class HyReaActor(stock):
        def _forward_micro_batch(self, micro_batch: dict[str, Any], temperature: float) -> torch.Tensor:
            if find_spec(self.actor_module.config) is None:
                return super()._forward_micro_batch(micro_batch, temperature)
            if CARRIER not in micro_batch:
                raise HyReaError("A batch reached the actor without its latent vectors.")
            micro_batch = dict(micro_batch)
            latents = [row[LATENTS] for row in micro_batch.pop(CARRIER)]
            ids, real = micro_batch["input_ids"].cpu(), micro_batch["attention_mask"].cpu().bool()
            with replay(self.actor_module, ids[real].split(real.sum(1).tolist()), latents):
                return super()._forward_micro_batch(micro_batch, temperature)

        def update_policy(self, data: Any) -> dict[str, Any]:
            spec = find_spec(self.actor_module.config)
            if spec is None:
                return super().update_policy(data)
            # Only here, and on a copy: elsewhere EasyR1 takes the mask's sum for the response's length.
            batch = data.batch.clone(recurse=False)
            batch["response_mask"] = batch["response_mask"] * spec.is_sampled(batch["responses"])
            return super().update_policy(type(data)(batch, data.non_tensor_batch, data.meta_info))

    return HyReaActor
