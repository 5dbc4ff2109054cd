"""EasyR1's actor and reference policy, with latent replay."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.replay import replay
from hyrea_plugins.method.spec import Spec, find_spec

from .rollout import CARRIER_KEY, LATENTS_KEY

if TYPE_CHECKING:
    import torch
    from verl.protocol import DataProto


def actor_class(base: Any) -> type:
    """Subclasses `DataParallelPPOActor`.

    It goes by the model and not by the job, so that a HyRea model never trains without its latents.
    """

    class HyReaActor(base):
        def _forward_micro_batch(self, micro_batch: dict[str, Any], *args: Any, **kwargs: Any) -> torch.Tensor:
            """Runs the stock forward, with the rollout's vector as the input at each `<latent>`."""
            if _model_spec(self) is None:
                return super()._forward_micro_batch(micro_batch, *args, **kwargs)
            if CARRIER_KEY not in micro_batch:
                raise HyReaError("A batch reached the actor without its latent vectors.")
            micro_batch = dict(micro_batch)
            latents = [row[LATENTS_KEY] for row in micro_batch.pop(CARRIER_KEY)]
            input_ids = micro_batch["input_ids"].cpu()
            attention_mask = micro_batch["attention_mask"].cpu().bool()
            unpadded_rows = input_ids[attention_mask].split(attention_mask.sum(1).tolist())
            with replay(self.actor_module, unpadded_rows, latents):
                return super()._forward_micro_batch(micro_batch, *args, **kwargs)

        def update_policy(self, data: DataProto, *args: Any, **kwargs: Any) -> dict[str, object]:
            """Runs the stock update, with forced tokens left out of the loss (equation 6 of the paper)."""
            spec = _model_spec(self)
            if spec is not None:
                data = _mask_forced_tokens(data, spec)
            return super().update_policy(data, *args, **kwargs)

    return HyReaActor


def _model_spec(actor: object) -> Spec | None:
    """None for an ordinary model. If EasyR1 renames `actor_module`, a stock job goes on, and no HyRea job starts."""
    model = getattr(actor, "actor_module", None)
    return None if model is None else find_spec(model.config)


def _mask_forced_tokens(data: DataProto, spec: Spec) -> DataProto:
    """Returns a copy, since outside the update EasyR1 takes the mask's sum for the response's length."""
    batch = data.batch.clone(recurse=False)
    batch["response_mask"] = batch["response_mask"] * spec.is_sampled(batch["responses"])
    return type(data)(batch, data.non_tensor_batch, data.meta_info)
