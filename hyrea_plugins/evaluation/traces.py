"""A response's trace: the entropy at each position, and what the LM head reads from each latent."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from tokenizers.decoders import DecodeStream

from ..errors import HyReaError
from .engine import TOP_TOKENS, TopLogits

if TYPE_CHECKING:
    from ..method.spec import Spec
    from .model import EvaluatedModel

READOUT_TOKENS = 5
_COUNTED_TOKENS = TOP_TOKENS - 2  # as many as are sure to be left without `<latent>` and `<end-latent>`
_DECIMALS = 4

Readout = list[tuple[str, float]]  # the likeliest tokens' texts and probabilities


class NanOutput(HyReaError):
    """The model's logits are not numbers, so its responses mean nothing."""


class Position(TypedDict):
    """One generated token, as responses.jsonl stores it."""

    text: str
    entropy: float  # in nats, of the LM head's output before this token
    in_span: bool
    readout: Readout | None  # only at a <latent>, where that output comes from the very vector that is fed in


class Segment(NamedTuple):
    """A stretch of a response: either text, or spans with no text between them."""

    text: str
    readouts: list[Readout] | None  # one for each latent; None for text


def make_trace(model: EvaluatedModel, token_ids: list[int], top_logits: list[TopLogits]) -> list[Position]:
    """Describes each position of a response, from the logits that the engine returned for it."""
    spec = model.spec
    stream = DecodeStream(skip_special_tokens=False)  # holds a character's bytes back until it is whole
    trace = []
    for token_id, logits in zip(token_ids, top_logits, strict=True):
        if not math.isfinite(max(logits.values())) or any(map(math.isnan, logits.values())):
            raise NanOutput(
                f"The output of {model.name} is NaN. Check its weights, or try a wider --dtype, such as float32."
            )
        distribution = _top_distribution(logits, spec)
        position = Position(text="", entropy=_entropy(distribution), in_span=False, readout=None)
        if token_id not in model.stop_ids:
            position["text"] = stream.step(model.tokenizer.backend_tokenizer, token_id) or ""
        if spec is not None:
            position["in_span"] = token_id in spec.marker_ids
            if token_id == spec.latent_id:
                position["readout"] = _readout(model, distribution)
            if token_id == spec.end_id:  # the model expects this very token, so the others' spread says nothing
                position["entropy"] = 0.0
        trace.append(position)
    return trace


def _top_distribution(logits: TopLogits, spec: Spec | None) -> dict[int, float]:
    """Probabilities by token id, likeliest first, with the forced markers left out.

    The softmax is over the likeliest tokens only, because vLLM returns no others.
    """
    candidates = [(logit, token_id) for token_id, logit in logits.items() if spec is None or spec.is_sampled(token_id)]
    likeliest = heapq.nlargest(_COUNTED_TOKENS, candidates)
    max_logit, _ = likeliest[0]
    weights = {token_id: math.exp(logit - max_logit) for logit, token_id in likeliest}
    total = sum(weights.values())
    return {token_id: weight / total for token_id, weight in weights.items()}


def _entropy(distribution: dict[int, float]) -> float:
    nats = sum(-probability * math.log(probability) for probability in distribution.values() if probability)
    return round(nats, _DECIMALS)


def _readout(model: EvaluatedModel, distribution: dict[int, float]) -> Readout:
    likeliest_ids = list(distribution)[:READOUT_TOKENS]
    return [(model.decode([token_id]), round(distribution[token_id], _DECIMALS)) for token_id in likeliest_ids]


def split_trace(trace: list[Position]) -> Iterator[Segment]:
    """Cuts a trace wherever it passes from text to a span, or back."""
    for in_span, group in groupby(trace, lambda position: position["in_span"]):
        positions = list(group)
        text = "".join(position["text"] for position in positions)
        readouts = [position["readout"] for position in positions if position["readout"]]
        yield Segment(text, readouts if in_span else None)
