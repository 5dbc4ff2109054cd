"""What every way of running a batch with latents has in common.

A latent's input is the hidden state before it (equation 3 of the paper), so one ordinary forward is not enough.
`method/reference.py` runs the model again for each latent. A `LatentForward` gives the same loss and gradient faster.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import nn

if TYPE_CHECKING:
    from transformers import PreTrainedModel


@dataclass(frozen=True)
class HiddenStates:
    """A batch's last hidden states under the input rule. A position is an index into the flattened [batch, length]."""

    values: torch.Tensor  # [tokens, hidden], in whatever order they were computed
    positions: torch.Tensor  # [tokens], the position of each of those
    batch_shape: torch.Size
    latent_sources: torch.Tensor  # [latents], the positions whose hidden states were fed to the next token
    # [batch * length]. If given, the caller has no use for the loss at the other positions, so a term may skip them.
    needs_loss: torch.Tensor | None = None

    def at(self, positions: torch.Tensor) -> torch.Tensor:
        """The hidden states at these positions, [len(positions), hidden]. None of them may be padding."""
        index_of_position = self.positions.new_full([self.batch_shape.numel()], -1)
        index_of_position[self.positions] = torch.arange(len(self.positions), device=self.positions.device)
        return self.values.index_select(0, index_of_position[positions])

    def latents(self) -> torch.Tensor:
        """The input of each `<latent>` in reading order, row after row, [latents, hidden]. It has a gradient."""
        return self.at(self.latent_sources.sort().values)

    def padded(self) -> torch.Tensor:
        """All hidden states in the batch's own layout, [batch, length, hidden]."""
        zeros = self.values.new_zeros(self.batch_shape.numel(), self.values.shape[1])
        return zeros.index_copy(0, self.positions, self.values).unflatten(0, self.batch_shape)


class LossTerm(NamedTuple):
    """One part of a loss: the sum of `losses * weights`, before any normalization. Both are [items]."""

    losses: torch.Tensor
    weights: torch.Tensor


class Loss(NamedTuple):
    value: torch.Tensor  # the scalar to call `backward` on
    terms: dict[str, LossTerm]  # by the names under which they are logged


LossFunction = Callable[[HiddenStates, nn.Module], Loss]  # the module is the LM head


class LatentForward(ABC):
    """One way to compute a loss whose gradient flows through the latents."""

    description: str  # completes "Each step takes ..."

    @abstractmethod
    def compute_loss(
        self, model: PreTrainedModel, input_ids: torch.Tensor, attention_mask: torch.Tensor, loss_function: LossFunction
    ) -> Loss:
        """Runs the model on the batch, and returns the loss of its hidden states. Both tensors are [batch, length].

        `loss_function` may be called more than once, and with a frozen copy of the LM head. So it must have no side
        effects, and must use no weights but those of the head that it is given.
        """
