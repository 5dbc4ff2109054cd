"""Estimates how readily a model opens a span, without generating: a sharded model cannot generate cheaply.

The model reads a solution that is written out in full. At each token it could have chosen `<start-latent>` instead.
"""

import torch

from ..method.spec import Spec

MIN_SAMPLED_RATE = 0.5  # below this, GRPO would have few spans to learn from


def switch_probabilities(logits: torch.Tensor, spec: Spec) -> torch.Tensor:
    """The probability of opening a span anywhere in a solution, as [under greedy decoding, when sampling].

    `logits` is [the solution's tokens, vocabulary].
    """
    opens_greedily = (logits.argmax(-1) == spec.start_id).any()
    start_probabilities = (logits[:, spec.start_id].float() - logits.float().logsumexp(-1)).exp()
    never_opens = (1 - start_probabilities).prod()
    return torch.stack([opens_greedily.float(), 1 - never_opens])


def describe_switch_rates(solution_count: int, greedy_rate: float, sampled_rate: float) -> str:
    """The message at the end of a run, with advice if the rate is too low."""
    message = (
        f"Reading {solution_count} solutions written out in full, the model would open a span in {greedy_rate:.0%} of "
        f"them under greedy decoding, and in {sampled_rate:.0%} when sampling at temperature 1."
    )
    if sampled_rate >= MIN_SAMPLED_RATE:
        return message
    return (
        f"{message} The model has not learned to open spans, so GRPO would have few to learn from. Train for longer, "
        "or raise learning_rate or hyrea.switch_weight."
    )
