import math

import pytest
import torch

from easyr1_ext.audit import audit
from easyr1_ext.options import GrpoOptions
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import Spec

SPEC = Spec(1, 2, 3)
ROW = [9] * 20 + SPEC.span + [9] * 200 + [0] * 5
FORCED, AFTER, PADDING = slice(21, 23), slice(23, 27), slice(-5, None)


def run(where=slice(0), gap=0.0, rows=32, row=ROW, top_p=1.0, step=1, **options):
    responses = torch.tensor([row] * rows)
    actor = torch.zeros(responses.shape)
    actor[:, where] = -gap
    return audit(torch.zeros_like(actor), actor, responses, responses > 0, SPEC, GrpoOptions(**options), top_p, step)


def test_only_sampled_tokens_count():
    assert set(run(FORCED, 9.0).values()) == set(run(PADDING, 9.0).values()) == {0.0}
    assert list(run(AFTER, 0.05).values()) == pytest.approx([0.05 * 4 / 221, 0.05, 0.05])


@pytest.mark.parametrize(
    ("where", "gap", "cause"),
    [(AFTER, 0.17, "just after spans"), (slice(30, None), 0.2, "on sampled tokens"), (slice(1), math.nan, "nan")],
)
def test_a_gap_past_the_bound_stops_the_run(where, gap, cause):
    with pytest.raises(HyReaError, match=cause):
        run(where, gap, step=7)


def test_what_may_widen_the_gap():
    assert run(AFTER, 0.17, top_p=0.9)
    assert run(AFTER, 0.17, max_log_prob_gap=0.2)
    assert run(AFTER, 1.0, rows=1)


def test_first_rollouts_need_a_span_only_for_the_latent_reward():
    with pytest.raises(HyReaError, match="None of the first 32 rollouts has a span"):
        run(row=[9] * 8)
    assert run(row=[9] * 8, step=2) == run(row=[9] * 8, latent_weight=0) == run()
