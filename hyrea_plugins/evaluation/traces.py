"""What a response looks like from the inside: the entropy at each position, and what the LM head reads in a latent."""

import heapq
import math
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from tokenizers.decoders import DecodeStream

if TYPE_CHECKING:
    from .model import EvaluatedModel

TOP_TOKENS = 50  # that a traced request keeps at each position
READOUT_TOKENS = 5
Readout = list[tuple[str, float]]  # tokens and their probabilities


class Position(TypedDict):
    text: str
    entropy: float  # in nats, of the LM head's output before this token
    in_span: bool
    readout: Readout | None  # at a <latent>: that output came from the very vector that it is fed


class Part(NamedTuple):
    """Text, or a run of spans."""

    text: str
    readouts: list[Readout] | None


def make_trace(subject: "EvaluatedModel", ids: list[int], top: list[dict[int, float]]) -> list[Position]:
    """Probabilities are among the likeliest tokens, which is all that vLLM tells, and leave the forced markers out."""
    spec, stream, trace = subject.spec, DecodeStream(skip_special_tokens=False), []
    for token, logits in zip(ids, top, strict=True):
        free = [(logit, each) for each, logit in logits.items() if spec is None or spec.is_sampled(each)]
        best = heapq.nlargest(TOP_TOKENS - 2, free)
        total = sum(math.exp(logit - best[0][0]) for logit, _ in best)
        chances = [(each, math.exp(logit - best[0][0]) / total) for logit, each in best]
        readout = None
        if spec and token == spec.latent_id:
            readout = [(subject.decode([each]), round(chance, 4)) for each, chance in chances[:READOUT_TOKENS]]
        text = "" if token in subject.stop_ids else stream.step(subject.tokenizer.backend_tokenizer, token) or ""
        entropy = round(sum(-chance * math.log(chance) for _, chance in chances if chance), 4)
        if spec and token == spec.end_id:  # the model expects this very token, so the rest say nothing
            entropy = 0.0
        in_span = spec is not None and token in spec.marker_ids
        trace.append(Position(text=text, entropy=entropy, in_span=in_span, readout=readout))
    return trace


def parts(trace: list[Position]) -> Iterator[Part]:
    for in_span, group in groupby(trace, lambda position: position["in_span"]):
        positions = list(group)
        readouts = [position["readout"] for position in positions if position["readout"]]
        yield Part("".join(position["text"] for position in positions), readouts if in_span else None)
