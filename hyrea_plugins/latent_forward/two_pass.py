"""The latent forward in two passes, for models whose gradients or weights must stay sharded.

The rounds would hold every weight's whole gradient until the backward of round 0. So here they are only a first pass,
on frozen weights, which finds each latent z and the loss's gradient there, g = dL/dz. The second pass is one stock
forward that takes z as a constant. Its backward minimizes L + sum(g * h), where h is the hidden state that z came from,
which by the chain rule has the exact gradient. A sharding library sees only the second pass.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import torch
import torch.distributed as dist
from torch import nn

from ..errors import HyReaError
from ..utils.devices import compute_dtype, free_bytes
from .interface import HiddenStates, LatentForward, Loss, LossFunction
from .plan import Plan, plan_batch
from .rounds import run_rounds
from .sharding import frozen_copy, gathered_bytes, is_sharded

if TYPE_CHECKING:
    from transformers import PreTrainedModel

# The median relative distance between the two passes' latents that rounding can explain.
_FLOAT32_TOLERANCE = 0.02
_HALF_PRECISION_TOLERANCE = 0.25


class FirstPass(NamedTuple):
    """Both are [latents, hidden], in the plan's packed order."""

    latents: torch.Tensor
    gradients: torch.Tensor


class TwoPass(LatentForward):
    """Under ZeRO-3 and FSDP, all ranks must call this together, inside the forward of the wrapped model."""

    description = "two passes"

    def __init__(self, gather_share: float = 0.5) -> None:
        """The first pass keeps gathered layers in `gather_share` of the free memory, and gathers others each round."""
        self._gather_share = gather_share
        self._passes_agree = False

    def compute_loss(
        self, model: PreTrainedModel, input_ids: torch.Tensor, attention_mask: torch.Tensor, loss_function: LossFunction
    ) -> Loss:
        plan = plan_batch(model, input_ids, attention_mask)
        embeddings = model.get_input_embeddings()(input_ids.flatten())
        packed_embeddings = embeddings.detach().index_select(0, plan.positions)
        first_pass = self._run_first_pass(model, packed_embeddings, plan, input_ids.shape, loss_function)

        if first_pass is not None:
            embeddings = embeddings.index_copy(0, plan.latent_positions, first_pass.latents)
        hidden = model.get_decoder()(
            inputs_embeds=embeddings.unflatten(0, input_ids.shape),
            attention_mask=attention_mask,
            position_ids=(attention_mask.cumsum(1) - 1).clamp(min=0),
            use_cache=False,
        ).last_hidden_state.flatten(0, 1)
        positions = torch.arange(len(hidden), device=hidden.device)
        states = HiddenStates(hidden, positions, input_ids.shape, plan.source_positions)
        if first_pass is None:
            return loss_function(states, model.get_output_embeddings())

        sources = hidden.index_select(0, plan.source_positions).float()
        self._check_passes_agree(sources.detach(), first_pass.latents)
        # Its value is zero, and its gradient is the part that flows through the latents.
        through_latents = ((sources - sources.detach()) * first_pass.gradients).sum()
        loss = loss_function(states, model.get_output_embeddings())
        return Loss(loss.value + through_latents, loss.terms)

    def _run_first_pass(
        self,
        model: PreTrainedModel,
        embeddings: torch.Tensor,
        plan: Plan,
        batch_shape: torch.Size,
        loss_function: LossFunction,
    ) -> FirstPass | None:
        """Returns None if this rank's batch has no latents. It still joins each collective that other ranks need."""
        decoder = model.get_decoder()
        most_rounds, gather_bytes = self._agree_between_ranks(decoder, plan, embeddings.device)
        if most_rounds == 1:
            return None
        layers = list(decoder.layers)
        missing_rounds = most_rounds - len(plan.rounds)
        frozen = _FrozenModules(layers, gather_bytes, embeddings.device, embeddings.dtype)

        hidden, latents = run_rounds(decoder, embeddings, plan, frozen.get, recompute_all=not frozen.keeps_all_layers)
        frozen.serve_other_ranks(layers * missing_rounds)
        if not torch.is_grad_enabled():
            return FirstPass(torch.cat(latents), torch.zeros_like(torch.cat(latents))) if latents else None

        lm_head = frozen.get(model.get_output_embeddings())
        frozen.serve_other_ranks(layers[::-1] * missing_rounds)  # their backward begins with the rounds that we lack
        if not latents:
            return None
        follows_a_latent = torch.zeros(batch_shape.numel(), dtype=torch.bool, device=hidden.device)
        follows_a_latent.index_fill_(0, plan.positions[plan.rounds[1].tokens.start :], True)
        states = HiddenStates(hidden, plan.positions, batch_shape, plan.source_positions, needs_loss=follows_a_latent)
        loss = loss_function(states, lm_head)
        with torch.autocast(hidden.device.type, enabled=False):
            gradients = torch.autograd.grad(loss.value, latents)
        return FirstPass(torch.cat(latents).detach(), torch.cat(gradients))

    def _agree_between_ranks(self, decoder: PreTrainedModel, plan: Plan, device: torch.device) -> tuple[int, int]:
        """The most rounds that any rank has, and the least memory that any has for gathered layers."""
        if not is_sharded(decoder.layers):
            return len(plan.rounds), 0
        gather_bytes = int(self._gather_share * free_bytes(device))
        maxima = torch.tensor([len(plan.rounds), -gather_bytes], device=device)
        dist.all_reduce(maxima, dist.ReduceOp.MAX)
        most_rounds, negated_bytes = maxima.tolist()
        return most_rounds, -negated_bytes

    def _check_passes_agree(self, second_pass_latents: torch.Tensor, first_pass_latents: torch.Tensor) -> None:
        """Checks only the first batch that has latents, since the check waits for the device."""
        if self._passes_agree:
            return
        distances = (second_pass_latents - first_pass_latents).norm(dim=1) / second_pass_latents.norm(dim=1)
        gap = float(distances.median())
        is_half_precision = compute_dtype(first_pass_latents).itemsize < 4
        if gap > (_HALF_PRECISION_TOLERANCE if is_half_precision else _FLOAT32_TOLERANCE):
            raise HyReaError(
                f"The two passes give latents that differ by {gap:.0%}, so the gradient would be wrong. Turn off "
                "dropout, and whatever else changes the model's forward."
            )
        self._passes_agree = True


class _FrozenModules:
    """Frozen copies with whole weights. The first layers are kept, as many as fit. Others are gathered on each use."""

    def __init__(self, layers: list[nn.Module], gather_bytes: int, device: torch.device, dtype: torch.dtype) -> None:
        self._device = device
        self._dtype = dtype
        running_bytes = accumulate(gathered_bytes(layer, dtype) for layer in layers)
        kept_count = sum(total <= gather_bytes for total in running_bytes)
        self._kept = {layer: frozen_copy(layer, device, dtype) for layer in layers[:kept_count]}
        self.keeps_all_layers = kept_count == len(layers)

    def get(self, module: nn.Module) -> nn.Module:
        if module in self._kept:
            return self._kept[module]
        return frozen_copy(module, self._device, self._dtype)

    def serve_other_ranks(self, modules: Iterable[nn.Module]) -> None:
        """Joins the gathering of these modules, which ranks with more rounds than this one are about to run."""
        for module in modules:
            self.get(module)
