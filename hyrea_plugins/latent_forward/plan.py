"""Cuts a batch into rounds. Round r holds the r-th piece of every row, and a new piece starts at each `<latent>`."""

from dataclasses import dataclass

import torch

from ..errors import HyReaError


@dataclass(frozen=True)
class Round:
    """The pieces are packed row after row. A row that has run out of pieces takes no part."""

    tokens: slice  # of the plan's order
    piece_lengths: list[int]
    seen_lengths: list[int]  # each row's tokens so far, this piece's included
    seen: torch.Tensor  # [sum(seen_lengths)], those tokens' places in the plan's order, row after row
    latents: torch.Tensor  # [rows], where each piece starts in this round
    sources: torch.Tensor  # [rows], where the piece before it ends in the round before


@dataclass(frozen=True)
class Plan:
    order: torch.Tensor  # [tokens], each real token's index in the flattened batch, round after round
    positions: torch.Tensor  # [tokens], its position in its row
    rounds: list[Round]


def make_plan(is_latent: torch.Tensor, real: torch.Tensor, device: torch.device) -> Plan:
    """Both masks are [batch, length]. Padding may be anywhere."""
    is_latent, real = (is_latent & real).cpu(), real.cpu()
    if not real.any():
        raise HyReaError("The batch holds no tokens: attention_mask is all zeros.")
    position = real.cumsum(1) - 1
    if (is_latent & (position == 0)).any():
        raise HyReaError("A row starts with <latent>, which needs a position before it to take its input from.")
    flat = real.flatten().nonzero()[:, 0]
    round_of, by_round = is_latent.cumsum(1).flatten()[flat].sort(stable=True)
    order = flat[by_round]
    row, position = order // real.shape[1], position.flatten()[order]
    place = row.new_zeros(real.shape)  # [row, position] to its index in `order`
    place[row, position] = torch.arange(len(order), device="cpu")

    rounds, before = [], slice(0, 0)
    for size in round_of.bincount().tolist():
        tokens = slice(before.stop, before.stop + size)
        rows, lengths = row[tokens].unique_consecutive(return_counts=True)
        firsts = lengths.cumsum(0) - lengths
        earlier = position[tokens][firsts]
        seen = place[rows][torch.arange(real.shape[1], device="cpu") < (earlier + lengths)[:, None]]
        sources = place[rows, earlier - 1] - before.start
        indices = (index.to(device, non_blocking=True) for index in (seen, firsts, sources))
        rounds.append(Round(tokens, lengths.tolist(), (earlier + lengths).tolist(), *indices))
        before = tokens
    return Plan(order.to(device, non_blocking=True), position.to(device, non_blocking=True), rounds)
