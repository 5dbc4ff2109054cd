"""Turns an ordinary model into a HyRea model, by giving it the three marker tokens."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch.nn.functional import normalize

from ..errors import HyReaError
from ..utils.zero3 import gathered_for_editing
from .spec import MARKERS, Spec, find_spec

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

_NOISE_SCALE = 0.1  # times the vocabulary's standard deviation: tells the markers apart, yet keeps them near the mean
_MIN_TRAINED_DISTANCE = 0.01  # between two markers' embeddings, each scaled to length 1


def add_markers(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, latents_per_span: int = 1) -> Spec:
    """Adds the three markers to the tokenizer and the model, and sets `model.config.hyrea`.

    Marker embeddings that are already trained are kept. New ones start near the mean embedding, and are the same in
    every process. So are the markers' weights in the LM head.
    """
    saved_spec = find_spec(model.config)
    vocab = tokenizer.get_vocab()
    known_ids = tuple(vocab.get(marker) for marker in MARKERS)
    if saved_spec is not None and known_ids != saved_spec.marker_ids:
        raise HyReaError(
            f"The model's markers have ids {saved_spec.marker_ids}, but this tokenizer gives {known_ids}. "
            "Load the tokenizer that was saved with the model."
        )
    Spec(0, 1, 2, latents_per_span)  # refuses a bad count before anything is changed

    tokenizer.add_tokens(list(MARKERS), special_tokens=True)
    marker_ids = tokenizer.convert_tokens_to_ids(list(MARKERS))
    start_id, latent_id, end_id = marker_ids
    spec = Spec(start_id, latent_id, end_id, latents_per_span)
    old_vocab_size = model.config.vocab_size
    set_spec(model, spec)

    embeddings = model.get_input_embeddings().weight
    lm_head = model.get_output_embeddings().weight
    weights = [embeddings] if lm_head is embeddings else [embeddings, lm_head]
    # A checkpoint that has lost its `hyrea` key still has the markers, in its tokenizer and in its embeddings.
    had_markers = None not in known_ids and max(marker_ids) < old_vocab_size
    with gathered_for_editing(weights):
        are_trained = saved_spec is not None or (had_markers and _look_trained(embeddings[marker_ids]))
        if not are_trained:
            _initialize_markers(weights, marker_ids, num_ordinary_tokens=min(old_vocab_size, *marker_ids))
    return spec


def set_spec(model: PreTrainedModel, spec: Spec) -> None:
    """Records the spec in the model's config, and makes room for the markers' weights without initializing them."""
    vocab_size = max(spec.marker_ids) + 1
    if vocab_size > model.config.vocab_size:
        model.resize_token_embeddings(vocab_size, mean_resizing=False)
    model.config.hyrea = spec.to_key()
    model.generation_config.repetition_penalty = 1.0  # a penalty would punish every span after the first


def _look_trained(marker_embeddings: torch.Tensor) -> bool:
    """A vocabulary's spare embeddings never got a gradient of their own, so they are zero, or nearly equal."""
    directions = normalize(marker_embeddings.detach().float())
    return bool(torch.pdist(directions).min() > _MIN_TRAINED_DISTANCE)


@torch.no_grad()
def _initialize_markers(weights: list[torch.Tensor], marker_ids: list[int], num_ordinary_tokens: int) -> None:
    generator = torch.Generator().manual_seed(0)
    for weight in weights:
        std, mean = torch.std_mean(weight[:num_ordinary_tokens].float(), dim=0)
        noise = torch.randn(len(marker_ids), weight.shape[1], generator=generator).to(weight.device)
        weight[marker_ids] = (mean + _NOISE_SCALE * std * noise).to(weight.dtype)
