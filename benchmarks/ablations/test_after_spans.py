"""The loss after spans, by which the GSM8K ablation compares its models."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from benchmarks.ablations.after_spans import HeldOutRow, losses_after_spans
from hyrea_plugins.method.spec import require_spec
from tests.support import reference, tiny

IDS = tiny.text_ids(30, seed=0)
STEPS = [(6, 12), (20, 27)]
BEFORE = IDS[:6]
BETWEEN = IDS[12:20]
AFTER = IDS[27:]


@pytest.mark.parametrize("reading", ["words", "latents", "placeholders", "nothing"])
def test_each_reading_is_measured_on_the_same_text(checkpoint, reading):
    model = AutoModelForCausalLM.from_pretrained(checkpoint)
    spec = require_spec(model.config)
    first_step, second_step = {
        "words": (IDS[6:12], IDS[20:27]),
        "latents": (spec.span, spec.span),
        "placeholders": (spec.span, spec.span),
        "nothing": ([], []),
    }[reading]
    ids = BEFORE + first_step + BETWEEN + second_step + AFTER
    between_start = len(BEFORE) + len(first_step)
    positions = [*range(between_start, between_start + len(BETWEEN)), *range(len(ids) - len(AFTER), len(ids))]
    with torch.no_grad():
        logits = model.lm_head(reference.hidden_states(model, ids, feedback=reading == "latents"))
    log_probs = logits[:, : spec.start_id].log_softmax(-1)  # the markers are the last ids
    expected = -sum(log_probs[position - 1, ids[position]] for position in positions)

    losses = losses_after_spans(checkpoint, [HeldOutRow(IDS, STEPS), HeldOutRow(IDS[:14], STEPS[:1])], reading)
    assert losses.sums[0] == pytest.approx(expected.item(), rel=1e-4)
    assert losses.token_counts.tolist() == [11, 2]
