"""Checks each step's rollouts against the actor, before anything is learned from them.

With replay, the actor gives a rollout's tokens the probabilities that they were sampled with. If it does not, the GRPO
loss (equation 6 of the paper) is taken under another policy than the one that earned the rewards.
"""

import math
from typing import NamedTuple

import torch

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import Spec

from .job import GrpoJob

# The tokens just after a span depend on its latents most, and a long response's mean would hide them.
_TOKENS_AFTER_SPAN = 4
# A batch may exceed the bound by this much in all, so that one odd token cannot stop a run with few spans.
_ALLOWANCE_NATS = 5.0


class Rollouts(NamedTuple):
    """One step's batch. Each tensor is [rows, response length], and has the name that both trainers give it."""

    responses: torch.Tensor
    response_mask: torch.Tensor
    rollout_log_probs: torch.Tensor  # vLLM's
    old_log_probs: torch.Tensor  # the actor's, before the update


class LogProbGaps(NamedTuple):
    """The distances between the rollout's and the actor's log-probabilities, with one entry for each token."""

    sampled: torch.Tensor
    after_spans: torch.Tensor


def audit(job: GrpoJob, rollouts: Rollouts, step: int) -> dict[str, float]:
    """Stops the run if this batch must not be trained on, and otherwise returns metrics. The first step is 1."""
    if step == 1 and job.options.latent_weight:
        _require_a_span(rollouts, job.spec)
    gaps = log_prob_gaps(
        rollouts.rollout_log_probs, rollouts.old_log_probs, rollouts.responses, rollouts.response_mask, job.spec
    )
    bound = job.options.max_log_prob_gap - math.log(job.top_p)  # the most that cutting off the tail adds
    _check_gaps(gaps.sampled, bound, step, "on sampled tokens", "Their weights, sampling settings or latents differ")
    _check_gaps(gaps.after_spans, bound, step, "just after spans", "The actor does not see the rollouts' latents")
    return {
        "hyrea/log_prob_gap_mean": gaps.sampled.mean().item(),
        "hyrea/log_prob_gap_max": gaps.sampled.max().item(),
        "hyrea/log_prob_gap_after_spans": gaps.after_spans.sum().item() / max(1, len(gaps.after_spans)),
    }


def log_prob_gaps(
    rollout_log_probs: torch.Tensor,
    actor_log_probs: torch.Tensor,
    responses: torch.Tensor,
    response_mask: torch.Tensor,
    spec: Spec,
) -> LogProbGaps:
    """The gaps on all sampled tokens, and on those just after a span. The tensors are [rows, response length]."""
    gaps = (rollout_log_probs.float() - actor_log_probs.float()).abs()
    is_sampled = response_mask.bool() & spec.is_sampled(responses)
    spans_ended = (responses == spec.end_id).cumsum(1)
    spans_ended_earlier = torch.nn.functional.pad(spans_ended, (_TOKENS_AFTER_SPAN + 1, 0))[:, : responses.shape[1]]
    follows_span = spans_ended > spans_ended_earlier
    return LogProbGaps(sampled=gaps[is_sampled], after_spans=gaps[is_sampled & follows_span])


def _require_a_span(rollouts: Rollouts, spec: Spec) -> None:
    opens_span = rollouts.response_mask.bool() & (rollouts.responses == spec.start_id)
    if not opens_span.any():
        raise HyReaError(
            f"None of the first {len(rollouts.responses)} rollouts has a span, so the latent reward has nothing to "
            "reinforce. Start from a cold start that switches, or, for the SFT + RL baseline, set hyrea.latent_weight "
            "to 0."
        )


def _check_gaps(gaps: torch.Tensor, bound: float, step: int, where: str, cause: str) -> None:
    is_within_bound = gaps.sum() <= bound * len(gaps) + _ALLOWANCE_NATS  # false for NaN too
    if not is_within_bound:
        raise HyReaError(
            f"At step {step}, the rollouts' and the actor's log-probabilities differ by {gaps.mean():.3g} {where}, "
            f"above the bound of {bound:.3g}. {cause}, so the gradient would be wrong. If quantised rollouts or a "
            "small top_k explain it, raise hyrea.max_log_prob_gap."
        )
