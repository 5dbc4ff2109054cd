"""Feeds a rollout's latent vectors to the actor or the reference model, as constants."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from .errors import HyReaError
from .spec import require_spec


@contextmanager
def replay(model: Any, rows: Iterable[torch.Tensor], latents: Sequence[torch.Tensor]) -> Iterator[None]:
    """While this is open, the n-th `<latent>` of `rows[i]` is fed `latents[i][n]`.

    `rows` are token ids and each of `latents` is [latents in the row, hidden]. The model may be given the rows padded
    or packed, as long as they keep their order.
    """
    latent_id = require_spec(model.config).latent_id
    counts = torch.stack([(row == latent_id).sum() for row in rows]).tolist()
    if counts != (given := [len(vectors) for vectors in latents]):
        raise HyReaError(f"The rows have {counts} <latent> tokens, but their rollouts recorded {given} vectors.")
    vectors = torch.cat(list(latents)).detach()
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


def log_prob_gap(rollout: torch.Tensor, actor: torch.Tensor, sampled: torch.Tensor) -> dict[str, float]:
    """How far the actor's log-probabilities are from the rollout's, on sampled tokens. All are [rows, length]."""
    gap = (rollout - actor).abs()[sampled.bool()]
    return {"hyrea/log_prob_gap_mean": gap.mean().item(), "hyrea/log_prob_gap_max": gap.max().item()}
