"""What evaluation asks of an engine. `engine_factory.py` chooses and starts one."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from .settings import Settings

TOP_TOKENS = 50  # how many of the likeliest tokens a traced response has at each position

TopLogits = dict[int, float]  # by token id, and up to a constant, so log-probabilities will do


class Request(NamedTuple):
    prompt_ids: list[int]
    max_tokens: int
    seed: int
    is_traced: bool


class Response(NamedTuple):
    token_ids: list[int]
    top_logits: list[TopLogits] | None  # for each generated position, if the request was traced


class Engine(Protocol):
    """A loaded model that generates responses."""

    def generate(self, requests: Sequence[Request], settings: Settings) -> Iterator[tuple[int, Response]]:
        """Yields each request's index and response as it finishes."""

    def close(self) -> None:
        """Frees the model's memory, so that another engine can start."""
