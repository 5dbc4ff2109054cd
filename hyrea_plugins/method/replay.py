"""Feeds a rollout's latent vectors to GRPO's actor or reference model, as constants.

With the latents given, one stock forward reproduces the rollout, and yields the log-probabilities of equation 6.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from ..errors import HyReaError
from .spec import require_spec

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class RecordedLatents(NamedTuple):
    """The latents of one rollout. Token ids determine the vectors, so a checksum of the ids says whose they are."""

    vectors: torch.Tensor  # [latents in the row, hidden]
    checksum: int

    @classmethod
    def of(cls, token_ids: Sequence[int] | np.ndarray, vectors: torch.Tensor) -> RecordedLatents:
        """Ties the vectors to `token_ids`, which are the prompt and the response."""
        return cls(vectors, _checksum(token_ids))


@contextmanager
def replay(
    model: PreTrainedModel, rows: Iterable[torch.Tensor], latents: Sequence[RecordedLatents | None]
) -> Iterator[None]:
    """Inside this context, the n-th `<latent>` of `rows[i]` is fed the n-th vector of `latents[i]`.

    `rows` are token ids without padding. None in `latents` marks a row that is not a rollout. The model may be given
    the rows padded or packed, as long as they keep their order.
    """
    latent_id = require_spec(model.config).latent_id
    vectors = _join_vectors(rows, latents, latent_id, model.config.hidden_size)
    was_called = False

    def insert_latents(module: torch.nn.Module, args: tuple[torch.Tensor], embeddings: torch.Tensor) -> torch.Tensor:
        nonlocal was_called
        was_called = True
        (input_ids,) = args
        indices = (input_ids == latent_id).nonzero(as_tuple=True)
        num_latents = len(indices[0])
        if num_latents != len(vectors):
            raise HyReaError(f"The model was given {num_latents} <latent> tokens for {len(vectors)} vectors.")
        return embeddings.index_put(indices, vectors.to(embeddings))

    with model.get_input_embeddings().register_forward_hook(insert_latents):
        yield
    if not was_called:
        raise HyReaError("The model never called its input embedding, so the latents were not replayed.")


def _join_vectors(
    rows: Iterable[torch.Tensor], latents: Sequence[RecordedLatents | None], latent_id: int, hidden_size: int
) -> torch.Tensor:
    """Checks that each row has its own latents, and returns them all in order, as [latents, hidden]."""
    vectors_by_row = []
    for row, recorded in zip(rows, latents, strict=True):
        token_ids = row.cpu().numpy()
        if recorded is None:
            recorded = RecordedLatents.of(token_ids, torch.zeros(0))
        vectors, checksum = recorded
        num_latents = (token_ids == latent_id).sum()
        if num_latents != len(vectors):
            raise HyReaError(
                f"A row has {num_latents} <latent> tokens, but its rollout recorded {len(vectors)} vectors."
            )
        if checksum != _checksum(token_ids):
            raise HyReaError("A row came with the latents of other tokens: it was changed or moved after its rollout.")
        if num_latents:
            vectors_by_row.append(vectors)
    if not vectors_by_row:
        return torch.zeros(0, hidden_size)
    return torch.cat(vectors_by_row).detach()


def _checksum(token_ids: Sequence[int] | np.ndarray) -> int:
    return zlib.crc32(np.asarray(token_ids, dtype="<i8").tobytes())
