"""Turns an ordinary model into a HyRea model."""

from typing import Any

import torch
from torch.nn.functional import normalize

from ..errors import HyReaError
from ..utils.zero3 import gathered_for_editing
from .spec import MARKERS, Spec, find_spec

NOISE = 0.1  # of the vocabulary's spread: tells the markers apart, yet keeps them near the mean


def add_markers(model: Any, tokenizer: Any, latents_per_span: int = 1) -> Spec:
    """Adds the three markers to the tokenizer and the model, and sets `model.config.hyrea`.

    Marker rows that are already trained are kept. New ones are the same in every process.
    """
    saved = find_spec(model.config)
    vocabulary = tokenizer.get_vocab()
    known = tuple(vocabulary.get(marker) for marker in MARKERS)
    if saved and known != saved.marker_ids:
        raise HyReaError(
            f"The model's markers have ids {saved.marker_ids}, but this tokenizer gives {known}. "
            "Load the tokenizer that was saved with the model."
        )
    Spec(0, 1, 2, latents_per_span)  # refuse a bad count before anything is changed
    tokenizer.add_tokens(list(MARKERS), special_tokens=True)
    start_id, latent_id, end_id = ids = tokenizer.convert_tokens_to_ids(list(MARKERS))

    spec, old_rows = Spec(start_id, latent_id, end_id, latents_per_span), model.config.vocab_size
    set_spec(model, spec)
    tables = list(dict.fromkeys([model.get_input_embeddings().weight, model.get_output_embeddings().weight]))
    with gathered_for_editing(tables):
        if saved is None and not (max(ids) < old_rows and None not in known and _are_distinct(tables[0][ids])):
            _initialise(tables, ids, word_rows=min(old_rows, *ids))
    return spec


def set_spec(model: Any, spec: Spec) -> None:
    """Makes room for the markers' rows, without filling them, and records the spec in the model's config."""
    if max(spec.marker_ids) >= model.config.vocab_size:
        model.resize_token_embeddings(max(spec.marker_ids) + 1, mean_resizing=False)
    model.config.hyrea = spec.to_key()
    model.generation_config.repetition_penalty = 1.0  # it would punish every span after the first


def _are_distinct(rows: torch.Tensor) -> bool:
    """A vocabulary's spare rows never got a gradient of their own: they are zero, or nearly equal."""
    directions = normalize(rows.detach().float())
    return bool(torch.pdist(directions).min() > 0.01)


@torch.no_grad()
def _initialise(tables: list[torch.Tensor], ids: list[int], word_rows: int) -> None:
    generator = torch.Generator().manual_seed(0)
    for table in tables:
        spread, mean = torch.std_mean(table[:word_rows].float(), dim=0)
        noise = torch.randn(len(ids), table.shape[1], generator=generator).to(table.device)
        table[ids] = (mean + NOISE * spread * noise).to(table.dtype)
