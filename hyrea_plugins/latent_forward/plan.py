"""Cuts a batch into rounds. A new piece of a row starts at each `<latent>`, and round r holds every row's r-th piece.

    row 0:  a b c | <latent> d e | <latent> f        round 0:  a b c  g h
    row 1:  g h   | <latent> i                       round 1:  <latent> d e  <latent> i
                                                     round 2:  <latent> f

The rounds' tokens, laid end to end with no padding, are the batch in "packed order".
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from ..errors import HyReaError
from ..method.spec import require_spec
from .supported_models import check_model_config

if TYPE_CHECKING:
    from transformers import PreTrainedModel


@dataclass(frozen=True)
class Round:
    """One piece of each row, packed row after row. A row that has run out of pieces takes no part."""

    tokens: slice  # this round's part of the packed order
    query_lengths: list[int]  # each piece's length
    key_lengths: list[int]  # each row's tokens so far, this piece included
    key_indices: torch.Tensor  # [sum(key_lengths)], where those tokens are in the packed order, row after row
    latent_indices: torch.Tensor  # [rows], where each piece starts in this round
    source_indices: torch.Tensor  # [rows], where the row's previous piece ends in the previous round


@dataclass(frozen=True)
class Plan:
    """The rounds of one batch. A position is an index into the flattened [batch, length]."""

    positions: torch.Tensor  # [tokens], in packed order
    position_ids: torch.Tensor  # [tokens], each token's index in its own row, for RoPE
    latent_positions: torch.Tensor  # [latents], in packed order
    source_positions: torch.Tensor  # [latents], of the token before each of those
    rounds: list[Round]


def plan_batch(model: PreTrainedModel, input_ids: torch.Tensor, attention_mask: torch.Tensor | None) -> Plan:
    """Checks that the rounds can run this model on this batch, and plans them."""
    spec = require_spec(model.config)
    check_model_config(model.config)
    is_token = torch.ones_like(input_ids, dtype=torch.bool) if attention_mask is None else attention_mask.bool()
    if input_ids.dim() != 2 or is_token.shape != input_ids.shape:
        raise HyReaError(
            f"input_ids and attention_mask must be [batch, length], got {input_ids.shape}, {is_token.shape}."
        )
    return make_plan(input_ids == spec.latent_id, is_token, input_ids.device)


def make_plan(is_latent: torch.Tensor, is_token: torch.Tensor, device: torch.device) -> Plan:
    """Plans on the CPU, and sends the indices to `device`. Both masks are [batch, length]. Padding may be anywhere."""
    is_latent = (is_latent & is_token).cpu()
    is_token = is_token.cpu()
    if not is_token.any():
        raise HyReaError("The batch holds no tokens: attention_mask is all zeros.")
    padded_position_ids = is_token.cumsum(1) - 1
    if (is_latent & (padded_position_ids == 0)).any():
        raise HyReaError("A row starts with <latent>, which needs a position before it to take its input from.")

    # A token's round is the number of latents in its row so far. A stable sort by round gives the packed order.
    token_positions = is_token.flatten().nonzero()[:, 0]
    round_numbers, by_round = is_latent.cumsum(1).flatten()[token_positions].sort(stable=True)
    positions = token_positions[by_round]
    rows = positions // is_token.shape[1]
    position_ids = padded_position_ids.flatten()[positions]
    packed_index = rows.new_zeros(is_token.shape)  # by row and position id
    packed_index[rows, position_ids] = torch.arange(len(positions), device="cpu")

    rounds = []
    previous = slice(0, 0)
    for token_count in round_numbers.bincount().tolist():
        tokens = slice(previous.stop, previous.stop + token_count)
        rounds.append(_make_round(tokens, previous, rows[tokens], position_ids[tokens], packed_index, device))
        previous = tokens

    latents = is_latent.flatten()[positions]
    sources = packed_index[rows[latents], position_ids[latents] - 1]
    return Plan(
        positions=positions.to(device, non_blocking=True),
        position_ids=position_ids.to(device, non_blocking=True),
        latent_positions=positions[latents].to(device, non_blocking=True),
        source_positions=positions[sources].to(device, non_blocking=True),
        rounds=rounds,
    )


def _make_round(
    tokens: slice,
    previous_tokens: slice,
    token_rows: torch.Tensor,
    position_ids: torch.Tensor,
    packed_index: torch.Tensor,
    device: torch.device,
) -> Round:
    """`token_rows` and `position_ids` have an entry for each token of this round."""
    rows, query_lengths = token_rows.unique_consecutive(return_counts=True)
    piece_starts = query_lengths.cumsum(0) - query_lengths
    earlier_lengths = position_ids[piece_starts]
    key_lengths = earlier_lengths + query_lengths
    is_key = torch.arange(packed_index.shape[1], device="cpu") < key_lengths[:, None]
    source_indices = packed_index[rows, earlier_lengths - 1] - previous_tokens.start
    return Round(
        tokens=tokens,
        query_lengths=query_lengths.tolist(),
        key_lengths=key_lengths.tolist(),
        key_indices=packed_index[rows][is_key].to(device, non_blocking=True),
        latent_indices=piece_starts.to(device, non_blocking=True),
        source_indices=source_indices.to(device, non_blocking=True),
    )
