"""The exact gradient in two passes, for models whose gradients or weights must stay sharded.

Rounds would hold every weight's whole gradient until the backward of round 0. So here they run on frozen weights, and
give each latent z and g = dL/dz. One stock pass, with z constant, then minimises L + sum(g * h), where h is the hidden
state that z came from. That pass is all that a sharding library sees.
"""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import torch
import torch.distributed as dist

from ..errors import HyReaError
from ..utils.devices import compute_dtype, free_bytes
from .plan import Plan
from .rounds import run_rounds
from .sharding import frozen_copy, is_sharded, whole_bytes

LossOf = Callable[[torch.Tensor, torch.Tensor, Any], torch.Tensor]  # hidden states, each token's place in them, a head


class TwoPass:
    """Under ZeRO-3 and FSDP, all ranks call it together, inside the forward of the wrapped model."""

    def __init__(self, gather_share: float = 0.5) -> None:
        """The first pass keeps gathered layers in `gather_share` of the free memory, and gathers others each round."""
        self._gather_share = gather_share
        self._is_checked = False

    def __call__(
        self, model: Any, input_ids: torch.Tensor, attention_mask: torch.Tensor, plan: Plan, loss: LossOf
    ) -> tuple[torch.Tensor, torch.Tensor | float]:
        """Returns the hidden states, [batch * length, hidden], and a zero whose gradient is the latents' share."""
        inputs = model.get_input_embeddings()(input_ids.flatten())
        found = self._first_pass(model, inputs.detach().index_select(0, plan.order), plan, loss)
        if found:
            latents, gradients = found
            pairs = list(pairwise(plan.rounds))
            places = torch.cat([plan.order[this.tokens][this.latents] for _, this in pairs])
            sources = torch.cat([plan.order[before.tokens][this.sources] for before, this in pairs])
            inputs = inputs.index_copy(0, places, latents)
        hidden = model.get_decoder()(
            inputs_embeds=inputs.unflatten(0, input_ids.shape),
            attention_mask=attention_mask,
            position_ids=(attention_mask.cumsum(1) - 1).clamp(min=0),
            use_cache=False,
        ).last_hidden_state.flatten(0, 1)
        if not found:
            return hidden, 0.0
        produced = hidden.index_select(0, sources).float()
        self._check_once(produced.detach(), latents)
        return hidden, ((produced - produced.detach()) * gradients).sum()

    def _first_pass(
        self, model: Any, embeddings: torch.Tensor, plan: Plan, loss: LossOf
    ) -> tuple[torch.Tensor, torch.Tensor] | None:
        """z and g, both [latents, hidden]. None if this rank has no latents."""
        decoder, device, dtype = model.get_decoder(), embeddings.device, embeddings.dtype
        rounds, room = len(plan.rounds), 0
        if is_sharded(decoder.layers):
            agreed = torch.tensor([rounds, -int(self._gather_share * free_bytes(device))], device=device)
            dist.all_reduce(agreed, dist.ReduceOp.MAX)
            rounds, room = int(agreed[0]), -int(agreed[1])
        if rounds == 1:
            return None
        layers = list(decoder.layers)
        count = sum(size <= room for size in accumulate(whole_bytes(layer, dtype) for layer in layers))
        kept = {layer: frozen_copy(layer, device, dtype) for layer in layers[:count]}

        def fetch(module: Any) -> Any:
            return kept[module] if module in kept else frozen_copy(module, device, dtype)

        def keep_step(order: list[Any]) -> None:
            """The ranks that have more rounds need this one's shards for them."""
            for layer in order * (rounds - len(plan.rounds)):
                fetch(layer)

        hidden, latents = run_rounds(decoder, embeddings, plan, fetch, lean=count < len(layers))
        keep_step(layers)
        if not torch.is_grad_enabled():
            return (torch.cat(latents), embeddings.new_zeros(())) if latents else None
        head = fetch(model.get_output_embeddings())
        keep_step(layers[::-1])
        if not latents:
            return None
        first = plan.rounds[1].tokens.start  # no latent reaches the tokens before it
        value = loss(hidden[first:], plan.order[first:], head)
        with torch.autocast(device.type, enabled=False):
            gradients = torch.autograd.grad(value, latents)
        return torch.cat(latents).detach(), torch.cat(gradients)

    def _check_once(self, produced: torch.Tensor, latents: torch.Tensor) -> None:
        if self._is_checked:
            return
        self._is_checked = True
        gap = float(((produced - latents).norm(dim=1) / produced.norm(dim=1)).median())
        if gap > (0.25 if compute_dtype(latents).itemsize < 4 else 0.02):
            raise HyReaError(
                f"The two passes give latents that differ by {gap:.0%}, so the gradient would be wrong. Turn off "
                "dropout, and whatever else changes the model's forward."
            )
