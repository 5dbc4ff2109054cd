"""Cross-entropy through the LM head, in chunks, so that a long batch never holds all of its logits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from ..latent_forward.sharding import is_sharded

LOGITS_PER_CHUNK = 1 << 28  # 1 GiB in float32

Projection = Callable[[torch.Tensor], torch.Tensor]  # from hidden states to logits


def cross_entropy(
    lm_head: nn.Module, hidden: torch.Tensor, hidden_index: torch.Tensor, target_ids: torch.Tensor, vocab_size: int
) -> torch.Tensor:
    """The negative log-probability of each `target_ids[i]` at `hidden[hidden_index[i]]`, [targets].

    `hidden` is [positions, hidden], and `hidden_index` must be ascending.
    """
    chunk_length = max(1, LOGITS_PER_CHUNK // vocab_size)

    def in_chunks(project: Projection, hidden: torch.Tensor) -> torch.Tensor:
        target_counts = (hidden_index // chunk_length).bincount(minlength=1).tolist()
        hidden_chunks = hidden.split(chunk_length)
        index_chunks = (hidden_index % chunk_length).split(target_counts)
        id_chunks = target_ids.split(target_counts)
        *earlier_chunks, last_chunk = zip(hidden_chunks, index_chunks, id_chunks, strict=True)
        # The backward starts with the last chunk, so only the others need computing again.
        losses = [checkpoint(_chunk_losses, project, *chunk, use_reentrant=False) for chunk in earlier_chunks]
        losses.append(_chunk_losses(project, *last_chunk))
        return torch.cat(losses)

    if not is_sharded(lm_head):
        return in_chunks(lm_head, hidden)
    # Each call of a sharded module is a collective, and ranks differ in their numbers of chunks. So the head is called
    # once, and the loop over chunks runs inside that call.
    with _wrapping_linear_layers(lm_head, in_chunks):
        return lm_head(hidden)


def _chunk_losses(
    project: Projection, hidden: torch.Tensor, hidden_index: torch.Tensor, target_ids: torch.Tensor
) -> torch.Tensor:
    log_probs = project(hidden).log_softmax(-1, dtype=torch.float32)
    return -log_probs[hidden_index, target_ids]


@contextmanager
def _wrapping_linear_layers(
    lm_head: nn.Module, wrapper: Callable[[Projection, torch.Tensor], torch.Tensor]
) -> Iterator[None]:
    """Makes the linear layer return `wrapper(its forward, its input)`. FSDP or PEFT may have nested it in the head."""
    layers = [module for module in lm_head.modules() if isinstance(module, nn.Linear)]
    for layer in layers:
        vars(layer)["forward"] = partial(wrapper, layer.forward)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward
