"""Estimates how readily a model opens a span, with no generation: a sharded model cannot generate cheaply.

The model reads a solution that is written out in full. At each token it could have chosen `<start-latent>`.
"""

import torch

from ..method.spec import Spec

ENOUGH = 0.5


def switch_chances(logits: torch.Tensor, spec: Spec) -> torch.Tensor:
    """From [tokens, vocabulary]: whether greedy decoding opens a span anywhere, and the chance that sampling does."""
    chance = (logits[:, spec.start_id].float() - logits.float().logsumexp(-1)).exp()
    return torch.stack([(logits.argmax(-1) == spec.start_id).any().float(), 1 - (1 - chance).prod()])


def describe(solutions: int, greedy: float, sampled: float) -> str:
    found = (
        f"Reading {solutions} solutions written out in full, the model would open a span in {greedy:.0%} of them "
        f"under greedy decoding, and in {sampled:.0%} when sampling at temperature 1."
    )
    if sampled >= ENOUGH:
        return found
    return (
        f"{found} The cold start has not taken, and GRPO would have few spans to learn from. Train for longer, or "
        "raise learning_rate or hyrea.switch_weight."
    )
