"""Feeds a rollout's latent vectors to the actor or the reference model, as constants."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from ..errors import HyReaError
from .spec import require_spec


class RecordedLatents(NamedTuple):
    """What travels with one rollout. Token ids determine the vectors, so a checksum of the ids says whose they are."""

    vectors: torch.Tensor  # [latents in the row, hidden]
    checksum: int

    @classmethod
    def of(cls, ids: Sequence[int] | np.ndarray, vectors: torch.Tensor) -> "RecordedLatents":
        """`ids` are the prompt and the response."""
        return cls(vectors, _checksum(ids))


def _checksum(ids: Any) -> int:
    return zlib.crc32(np.asarray(ids, dtype="<i8").tobytes())


@contextmanager
def replay(model: Any, rows: Iterable[torch.Tensor], latents: Sequence[RecordedLatents | None]) -> Iterator[None]:
    """While this is open, the n-th `<latent>` of `rows[i]` is fed the n-th vector of `latents[i]`.

    `rows` are token ids without padding, and None marks a row that is no rollout. The model may be given the rows
    padded or packed, as long as they keep their order.
    """
    latent_id, parts = require_spec(model.config).latent_id, []
    for row, recorded in zip(rows, latents, strict=True):
        ids = row.cpu().numpy()
        own, checksum = recorded or RecordedLatents.of(ids, torch.zeros(0))
        if (count := (ids == latent_id).sum()) != len(own):
            raise HyReaError(f"A row has {count} <latent> tokens, but its rollout recorded {len(own)} vectors.")
        if checksum != _checksum(ids):
            raise HyReaError("A row came with the latents of other tokens: it was changed or moved after its rollout.")
        parts.append(own)
    vectors = torch.cat([part for part in parts if len(part)] or [torch.zeros(0, model.config.hidden_size)]).detach()
    calls = 0

    def substitute(_: torch.nn.Module, args: tuple[torch.Tensor], embeddings: torch.Tensor) -> torch.Tensor:
        nonlocal calls
        calls += 1
        places = (args[0] == latent_id).nonzero(as_tuple=True)
        if len(places[0]) != len(vectors):
            raise HyReaError(f"The model was given {len(places[0])} <latent> tokens for {len(vectors)} vectors.")
        return embeddings.index_put(places, vectors.to(embeddings))

    with model.get_input_embeddings().register_forward_hook(substitute):
        yield
    if not calls:
        raise HyReaError("The model never called its input embedding, so the latents were not replayed.")
