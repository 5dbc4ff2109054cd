"""The ablations' controls and their measure, on which the claims about latents rest."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from benchmarks import controls
from benchmarks.ablations import after_spans
from hyrea_plugins.cold_start import losses as loss
from hyrea_plugins.cold_start.curriculum import ColdStartOptions
from hyrea_plugins.cold_start.targets import IGNORE_INDEX, collate, make_example
from hyrea_plugins.method.spec import require_spec
from tests.support import reference, tiny

IDS, RANGES = tiny.text_ids(30, 0), [(6, 12), (20, 27)]
LABELS = [IGNORE_INDEX] * 4 + IDS[4:]


@pytest.fixture
def model(checkpoint):
    return AutoModelForCausalLM.from_pretrained(checkpoint)


def test_the_plain_token_gets_no_feedback(model, monkeypatch):
    monkeypatch.setattr(loss, "plan_batch", loss.plan_batch)  # so that the control is undone
    controls.feed_plain_token()
    example = make_example(IDS, LABELS, RANGES, require_spec(model.config), ColdStartOptions())
    value = loss.cold_start_loss(model, **collate([example])).value.item()
    plain, hybrid = (reference.loss(model, [example.input_ids], [4], feedback=each).item() for each in (False, True))
    assert value == pytest.approx(plain, rel=1e-5)
    assert value != pytest.approx(hybrid, rel=1e-3)


def test_deleted_steps_leave_nothing_behind(model, monkeypatch):
    data = pytest.importorskip("hyrea_plugins.cold_start.dataset")
    monkeypatch.setattr(data, "make_example", data.make_example)
    controls.delete_steps()
    example = data.make_example(IDS, LABELS, RANGES, require_spec(model.config), ColdStartOptions())
    assert example.input_ids == IDS[:6] + IDS[12:20] + IDS[27:]
    assert example.target_ids == example.input_ids[4:]


@pytest.mark.parametrize("reading", ["words", "latents", "placeholders", "nothing"])
def test_each_reading_is_scored_on_the_same_text(model, checkpoint, reading):
    spec = require_spec(model.config)
    first, second = {"words": (IDS[6:12], IDS[20:27]), "nothing": ([], [])}.get(reading, (spec.span, spec.span))
    ids, start = IDS[:6] + first + IDS[12:20] + second + IDS[27:], 6 + len(first)
    with torch.no_grad():
        logits = model.lm_head(reference.hidden_states(model, ids, feedback=reading == "latents"))
    log_probs = logits[:, : spec.start_id].log_softmax(-1)
    expected = -sum(log_probs[at - 1, ids[at]] for at in [*range(start, start + 8), *range(len(ids) - 3, len(ids))])
    sums, counts = after_spans.losses_after_spans(checkpoint, [(IDS, RANGES), (IDS[:14], RANGES[:1])], reading)
    assert sums[0] == pytest.approx(expected.item(), rel=1e-4)
    assert counts.tolist() == [11, 2]
