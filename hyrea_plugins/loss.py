"""The cold-start loss: weighted cross-entropy over the targets that `examples.py` lists."""

from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from .forward import latent_hidden_states

LOGITS_PER_CHUNK = 1 << 28  # 1 GiB in float32


def cold_start_loss(
    model: Any,
    input_ids: torch.Tensor,  # [batch, length]
    attention_mask: torch.Tensor,  # [batch, length]
    target_positions: torch.Tensor,  # [targets], ascending, into the flattened [batch, length]
    target_ids: torch.Tensor,  # [targets]
    target_weights: torch.Tensor,  # [targets]
    total_weight: torch.Tensor | None = None,
) -> torch.Tensor:
    """The weighted negative log-probability, divided by `total_weight`: the global batch's, or else this batch's."""
    positions, row_of = target_positions.unique_consecutive(return_inverse=True)
    hidden = latent_hidden_states(model, input_ids, attention_mask).flatten(0, 1).index_select(0, positions)
    head = model.get_output_embeddings()

    def weighted(chunk: torch.Tensor, rows: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        log_probs = head(chunk).log_softmax(-1, dtype=torch.float32)
        return -(log_probs[rows, ids] * weights).sum()

    size = max(1, LOGITS_PER_CHUNK // model.config.vocab_size)
    if len(hidden) <= size:
        loss = weighted(hidden, row_of, target_ids, target_weights)
    else:  # each chunk's logits are computed again in the backward, so only one chunk's exist at a time
        counts = (row_of // size).bincount().tolist()
        targets = (column.split(counts) for column in (row_of % size, target_ids, target_weights))
        chunks = zip(hidden.split(size), *targets, strict=True)
        loss = torch.stack([checkpoint(weighted, *chunk, use_reentrant=False) for chunk in chunks]).sum()
    return loss / (target_weights.sum() if total_weight is None else total_weight)
