import math

import pytest
import torch

from easyr1_ext.audit import Rollouts, audit
from easyr1_ext.job import GrpoJob
from easyr1_ext.options import GrpoOptions
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import Spec

SPEC = Spec(start_id=1, latent_id=2, end_id=3)
RESPONSE = [9] * 20 + SPEC.span + [9] * 200 + [0] * 5
NO_SPAN = [9] * 8
# Positions in RESPONSE
FORCED = slice(21, 23)
AFTER_SPAN = slice(23, 27)
PADDING = slice(-5, None)


def audit_with_gap(positions=slice(0), gap=0.0, rows=32, response=RESPONSE, top_p=1.0, step=1, **options):
    """Audits a batch in which the actor differs from the rollout by `gap` at these positions of each row."""
    responses = torch.tensor([response] * rows)
    actor_log_probs = torch.zeros(responses.shape)
    actor_log_probs[:, positions] = -gap
    rollouts = Rollouts(
        responses=responses,
        response_mask=responses > 0,
        rollout_log_probs=torch.zeros(responses.shape),
        old_log_probs=actor_log_probs,
    )
    job = GrpoJob(GrpoOptions(**options), SPEC, max_response_length=len(response), top_p=top_p)
    return audit(job, rollouts, step)


def test_only_sampled_tokens_count():
    assert set(audit_with_gap(FORCED, 9.0).values()) == {0.0}
    assert set(audit_with_gap(PADDING, 9.0).values()) == {0.0}
    expected = {
        "hyrea/log_prob_gap_mean": 0.05 * 4 / 221,
        "hyrea/log_prob_gap_max": 0.05,
        "hyrea/log_prob_gap_after_spans": 0.05,
    }
    assert audit_with_gap(AFTER_SPAN, 0.05) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("positions", "gap", "cause"),
    [(AFTER_SPAN, 0.17, "just after spans"), (slice(30, None), 0.2, "on sampled tokens"), (slice(1), math.nan, "nan")],
)
def test_a_gap_past_the_bound_stops_the_run(positions, gap, cause):
    with pytest.raises(HyReaError, match=cause):
        audit_with_gap(positions, gap, step=7)


def test_what_may_widen_the_gap():
    assert audit_with_gap(AFTER_SPAN, 0.17, top_p=0.9)
    assert audit_with_gap(AFTER_SPAN, 0.17, max_log_prob_gap=0.2)
    assert audit_with_gap(AFTER_SPAN, 1.0, rows=1)


def test_first_rollouts_need_a_span_only_for_the_latent_reward():
    with pytest.raises(HyReaError, match="None of the first 32 rollouts has a span"):
        audit_with_gap(response=NO_SPAN)
    assert audit_with_gap(response=NO_SPAN, step=2) == audit_with_gap()
    assert audit_with_gap(response=NO_SPAN, latent_weight=0) == audit_with_gap()
