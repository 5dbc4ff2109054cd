"""Checks each step's rollouts against the actor, before anything is learnt from them."""

import math

import torch

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import Spec

from .options import GrpoOptions

WINDOW = 4  # tokens after a span; they depend on its latents most, and a long response would drown them
ALLOWANCE = 5.0  # nats in all, so that one odd token cannot stop a run with few spans


def log_prob_gaps(
    rollout: torch.Tensor, actor: torch.Tensor, responses: torch.Tensor, real: torch.Tensor, spec: Spec
) -> tuple[torch.Tensor, torch.Tensor]:
    """The distances on all sampled tokens, and on those just after a span. The arguments are [rows, length]."""
    gap, sampled = (rollout.float() - actor.float()).abs(), real.bool() & spec.is_sampled(responses)
    ends = (responses == spec.end_id).cumsum(1)
    follows = ends > torch.nn.functional.pad(ends, (WINDOW + 1, 0))[:, : ends.shape[1]]
    return gap[sampled], gap[sampled & follows]


def audit(
    rollout: torch.Tensor,
    actor: torch.Tensor,
    responses: torch.Tensor,
    real: torch.Tensor,
    spec: Spec,
    options: GrpoOptions,
    top_p: float,
    step: int,
) -> dict[str, float]:
    """Returns the figures for the log. The first step is 1."""
    if step == 1 and options.latent_weight and not (real.bool() & (responses == spec.start_id)).any():
        raise HyReaError(
            f"None of the first {len(responses)} rollouts has a span, so the latent reward has nothing to reinforce. "
            "Start from a cold start that switches, or, for the SFT + RL baseline, set hyrea.latent_weight to 0."
        )
    everywhere, after_spans = log_prob_gaps(rollout, actor, responses, real, spec)
    bound = options.max_log_prob_gap - math.log(top_p)  # the most that cutting off the tail adds
    for gaps, where, cause in (
        (everywhere, "on sampled tokens", "Their weights, sampling settings or latents differ"),
        (after_spans, "just after spans", "The actor does not see the rollouts' latents"),
    ):
        if not gaps.sum() <= bound * len(gaps) + ALLOWANCE:  # NaN fails too
            raise HyReaError(
                f"At step {step}, the rollouts' and the actor's log-probabilities differ by {gaps.mean():.3g} {where}, "
                f"above the bound of {bound:.3g}. {cause}, so the gradient would be wrong. If quantised rollouts or a "
                "small top_k explain it, raise hyrea.max_log_prob_gap."
            )
    return {
        "hyrea/log_prob_gap_mean": everywhere.mean().item(),
        "hyrea/log_prob_gap_max": everywhere.max().item(),
        "hyrea/log_prob_gap_after_spans": after_spans.sum().item() / max(1, len(after_spans)),
    }
