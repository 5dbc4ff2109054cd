"""The cold-start loss. Equation 5 of the paper, with weights, and with our readout term."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import nn

from ..latent_forward.interface import HiddenStates, LatentForward, Loss, LossTerm
from .cross_entropy import cross_entropy
from .targets import Batch, TargetKind

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def cold_start_loss(
    model: PreTrainedModel, batch: Batch, forward: LatentForward, total_weight: torch.Tensor | None = None
) -> Loss:
    """The weighted sum of all terms, divided by `total_weight`.

    That is `batch_weight` summed over the global batch, so that the gradient does not depend on how the global batch is
    split. By default it is this batch's.
    """
    divisor = batch_weight(batch) if total_weight is None else total_weight

    def loss_function(states: HiddenStates, lm_head: nn.Module) -> Loss:
        terms = loss_terms(batch, states, lm_head, model.config.vocab_size)
        parts = [(term.losses * (term.weights / divisor)).sum() for term in terms.values()]
        return Loss(torch.stack(parts).sum(), terms)

    return forward.compute_loss(model, batch["input_ids"], batch["attention_mask"], loss_function)


def batch_weight(batch: Batch) -> torch.Tensor:
    """What this batch adds to the loss's divisor."""
    return batch["target_weights"].sum()


def loss_terms(batch: Batch, states: HiddenStates, lm_head: nn.Module, vocab_size: int) -> dict[str, LossTerm]:
    """The terms by name. Each is logged as `NAME_loss`. Every batch must give the same names, on every rank."""
    positions = batch["target_positions"]
    wanted = slice(None) if states.needs_loss is None else states.needs_loss[positions].nonzero()[:, 0]
    weights = batch["target_weights"][wanted]
    kinds = batch["target_kinds"][wanted]

    # The LM head runs once for each position, however many targets that position has.
    distinct_positions, hidden_index = positions[wanted].unique_consecutive(return_inverse=True)
    hidden = states.at(distinct_positions)
    losses = cross_entropy(lm_head, hidden, hidden_index, batch["target_ids"][wanted], vocab_size)
    return {
        "text": LossTerm(losses, weights * (kinds == TargetKind.TEXT)),
        "switch": LossTerm(losses, weights * (kinds == TargetKind.SWITCH)),
        "readout": LossTerm(losses, weights * (kinds == TargetKind.READOUT)),
    }
