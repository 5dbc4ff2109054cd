"""The input rule, computed exactly and with each token once.

Each row is cut before every `<latent>`. Round r runs the r-th piece of all rows together, without padding. A piece
starts with the last hidden state of the piece before it, and attends to its row's keys from earlier rounds.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from .attention import Layout, Round, install_attention
from .errors import HyReaError
from .spec import require_spec


def latent_hidden_states(
    model: Any, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None
) -> torch.Tensor:
    """The last hidden states, [batch, length, hidden], when each `<latent>` is fed the hidden state before it.

    Gradients flow through the latents. Padding may be on either side, and its hidden states are zero.
    """
    spec = require_spec(model.config)
    real = torch.ones_like(input_ids, dtype=torch.bool) if attention_mask is None else attention_mask.bool()
    if input_ids.dim() != 2 or real.shape != input_ids.shape:
        raise HyReaError(f"input_ids and attention_mask must be [batch, length], got {input_ids.shape}, {real.shape}.")
    install_attention(model.config)
    pieces, order = _plan((input_ids == spec.latent_id).cpu(), real.cpu(), input_ids.device)
    embeddings = model.get_input_embeddings()(input_ids.flatten()[order])
    decoder = model.get_decoder()
    unused_mask = embeddings.new_zeros(1, 1, 1, 1)  # given a 4D mask, transformers builds none of its own

    hidden: list[torch.Tensor] = []
    earlier: tuple[dict[int, torch.Tensor], ...] = ()
    with _non_reentrant_checkpointing(decoder):
        for piece, inputs in zip(pieces, embeddings.split([len(piece.positions) for piece in pieces]), strict=True):
            if hidden:
                inputs = inputs.index_copy(0, piece.latents, hidden[-1].to(inputs).index_select(0, piece.sources))
            produced: dict[int, torch.Tensor] = {}
            this = Round(piece.layout, earlier, torch.is_grad_enabled(), produced)
            output = decoder(
                inputs_embeds=inputs[None],
                position_ids=piece.positions[None],
                attention_mask=unused_mask,
                use_cache=False,
                hyrea_round=this,
            )
            this.produced = None
            if len(produced) != model.config.num_hidden_layers:
                raise HyReaError("Another library has replaced this model's attention, so rounds cannot run on it.")
            hidden.append(output.last_hidden_state[0])
            earlier += (produced,)

    packed = torch.cat(hidden)
    padded = packed.new_zeros(input_ids.numel(), packed.shape[1]).index_copy(0, order.to(packed.device), packed)
    return padded.unflatten(0, input_ids.shape)


@dataclass(frozen=True)
class _Pieces:
    """One round's share of every row, packed row after row."""

    positions: torch.Tensor  # [tokens]
    latents: torch.Tensor  # [rows], where each piece starts
    sources: torch.Tensor  # [rows], where the piece before it ends, in the round before
    layout: Layout


def _plan(is_latent: torch.Tensor, real: torch.Tensor, device: torch.device) -> tuple[list[_Pieces], torch.Tensor]:
    """Also returns the flat index of each real token, in the order in which the rounds compute them."""
    if not real.any():
        raise HyReaError("The batch holds no tokens: attention_mask is all zeros.")
    position = real.cumsum(1) - 1
    if (is_latent & real & (position == 0)).any():
        raise HyReaError("A row starts with <latent>, which needs a position before it to take its input from.")
    flat = real.flatten().nonzero()[:, 0]
    round_of, by_round = (is_latent & real).cumsum(1).flatten()[flat].sort(stable=True)
    order = flat[by_round]
    row, position = order // real.shape[1], position.flatten()[order]
    computed_at = torch.zeros(real.shape, dtype=torch.long)  # [row, position] to its index in `order`
    computed_at[row, position] = torch.arange(len(order))

    pieces, start, previous_start = [], 0, 0
    for size in round_of.bincount().tolist():
        rows, lengths = row[start : start + size].unique_consecutive(return_counts=True)
        positions = position[start : start + size]
        firsts = lengths.cumsum(0) - lengths
        steps = torch.arange(int(lengths.max()))
        queries = firsts[:, None] + torch.minimum(steps, lengths[:, None] - 1)  # padding repeats the last token
        keys = computed_at[rows, : int(positions.max()) + 1].clamp(max=start + size - 1)
        outputs = (steps < lengths[:, None]).flatten().nonzero()[:, 0]
        sources = computed_at[rows, positions[firsts] - 1] - previous_start
        positions, firsts, sources, queries, keys, outputs = (
            index.to(device) for index in (positions, firsts, sources, queries, keys, outputs)
        )
        mask = torch.arange(keys.shape[1], device=device) <= positions[queries][:, None, :, None] if start else None
        pieces.append(_Pieces(positions, firsts, sources, Layout(queries, keys, mask, outputs)))
        previous_start, start = start, start + size
    return pieces, order.to(device)


@contextmanager
def _non_reentrant_checkpointing(decoder: torch.nn.Module) -> Iterator[None]:
    """A reentrant checkpoint records no graph for a layer's keys, so later rounds could not reach them."""
    layers: list[Any] = [module for module in decoder.modules() if getattr(module, "gradient_checkpointing", False)]
    stock = [layer._gradient_checkpointing_func for layer in layers]
    for layer in layers:
        layer._gradient_checkpointing_func = partial(checkpoint, use_reentrant=False)
    try:
        yield
    finally:
        for layer, function in zip(layers, stock, strict=True):
            layer._gradient_checkpointing_func = function
