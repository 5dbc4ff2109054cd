"""The cold-start loss: weighted cross-entropy over the targets that `examples.py` lists."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils.checkpoint import checkpoint

from ..latent_forward.rounds import plan_batch, run_rounds
from ..latent_forward.sharding import is_sharded
from ..latent_forward.two_pass import TwoPass

LOGITS_PER_CHUNK = 1 << 28  # 1 GiB in float32


class Loss(NamedTuple):
    value: torch.Tensor
    each: torch.Tensor  # [targets], the negative log-probabilities, without a gradient


def cold_start_loss(
    model: Any,
    input_ids: torch.Tensor,  # [batch, length]
    attention_mask: torch.Tensor,  # [batch, length]
    target_positions: torch.Tensor,  # [targets], ascending, into the flattened batch
    target_ids: torch.Tensor,  # [targets]
    target_weights: torch.Tensor,  # [targets]
    total_weight: torch.Tensor | None = None,
    two_pass: TwoPass | None = None,
) -> Loss:
    """`total_weight` is the divisor: the global batch's sum of weights, and by default this batch's."""
    weights = target_weights / (target_weights.sum() if total_weight is None else total_weight)
    plan = plan_batch(model, input_ids, attention_mask)

    def losses(hidden: torch.Tensor, tokens: torch.Tensor, head: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """The loss and its terms at some of the batch's tokens, given their hidden states."""
        place = tokens.new_full([input_ids.numel()], -1)
        place[tokens] = torch.arange(len(tokens), device=tokens.device)
        wanted = (place[target_positions] >= 0).nonzero()[:, 0]
        places, row_of = place[target_positions[wanted]].unique_consecutive(return_inverse=True)
        rows = max(1, LOGITS_PER_CHUNK // model.config.vocab_size)
        each = _cross_entropy(head, hidden.index_select(0, places), row_of, target_ids[wanted], rows)
        return (each * weights[wanted]).sum(), each.detach()

    head = model.get_output_embeddings()
    if two_pass is None:
        embeddings = model.get_input_embeddings()(input_ids.flatten()[plan.order])
        return Loss(*losses(run_rounds(model.get_decoder(), embeddings, plan)[0], plan.order, head))
    hidden, through_latents = two_pass(model, input_ids, attention_mask, plan, lambda *parts: losses(*parts)[0])
    value, each = losses(hidden, torch.arange(len(hidden), device=hidden.device), head)
    return Loss(value + through_latents, each)


def _cross_entropy(head: Any, hidden: torch.Tensor, row_of: torch.Tensor, ids: torch.Tensor, rows: int) -> torch.Tensor:
    """Target i is `ids[i]`, at `hidden[row_of[i]]`. Only `rows` rows have their logits at any one time."""

    def in_chunks(project: Callable[[torch.Tensor], torch.Tensor], hidden: torch.Tensor) -> torch.Tensor:
        def run(chunk: torch.Tensor, row_of: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
            return -project(chunk).log_softmax(-1, dtype=torch.float32)[row_of, ids]

        counts = (row_of // rows).bincount(minlength=1).tolist()
        *early, last = zip(hidden.split(rows), (row_of % rows).split(counts), ids.split(counts), strict=True)
        # The backward starts with the last chunk, so only the others need computing again.
        return torch.cat([*(checkpoint(run, *chunk, use_reentrant=False) for chunk in early), run(*last)])

    if not is_sharded(head):
        return in_chunks(head, hidden)
    # Each call of a sharded module is a collective, and ranks differ in their numbers of chunks. So make one call.
    linears = [module for module in head.modules() if isinstance(module, torch.nn.Linear)]  # a wrapper calls one
    for linear in linears:
        vars(linear)["forward"] = partial(in_chunks, linear.forward)
    try:
        return head(hidden)
    finally:
        for linear in linears:
            del linear.forward
