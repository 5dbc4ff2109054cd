"""Rows with many spans: the gradient stays exact, and memory grows with the tokens and not with spans times tokens."""

import pytest

from hyrea_plugins.cold_start.options import ColdStartOptions
from hyrea_plugins.cold_start.targets import collate, make_example
from hyrea_plugins.latent_forward import attention, regather
from tests.support import tiny
from tests.support.gradients import (
    FORWARDS,
    gradient_of,
    labels_of,
    loss_value,
    make_model,
    reference_loss,
    relative_error,
)
from tests.support.meter import Meter


def long_example(spec, length, span_count, seed=0):
    ids = tiny.text_ids(length, seed)
    gap = length // (span_count + 1)
    spans = [(gap * number, gap * number + len(spec.span)) for number in range(1, span_count + 1)]
    return make_example(ids, labels_of(ids), spans, spec, ColdStartOptions())


@pytest.mark.parametrize("forward", FORWARDS)
@pytest.mark.parametrize("checkpointing", [False, True])
def test_the_gradient_equals_the_reference(forward, checkpointing, monkeypatch):
    monkeypatch.setattr(attention, "MAX_DENSE_MASK", 500)
    model, spec = make_model(initializer_range=0.08)
    examples = [long_example(spec, 260, 25), long_example(spec, 150, 14, seed=1)]
    expected = gradient_of(model, reference_loss(model, examples))
    control = gradient_of(model, reference_loss(model, examples, detach=True))
    if checkpointing:
        model.gradient_checkpointing_enable()
    actual = gradient_of(model, loss_value(model, collate(examples), forward))
    assert relative_error(actual, expected) < 1e-5
    assert relative_error(actual, control) > 1e-3


def memory_growth(checkpointing):
    """The peak at twice the tokens and twice the spans, over the peak before. Linear growth gives 2."""
    model, spec = make_model(num_key_value_heads=2)
    if checkpointing:
        model.gradient_checkpointing_enable()
    peaks = []
    for length in (1000, 2000):
        batch = collate([long_example(spec, length, length // 40)])
        with Meter() as meter:
            gradient_of(model, loss_value(model, batch))
        peaks.append(meter.peak)
    return peaks[1] / peaks[0]


@pytest.mark.parametrize("checkpointing", [False, True])
def test_memory_grows_with_the_tokens(checkpointing):
    assert memory_growth(checkpointing) < 2.05


@pytest.mark.parametrize(("module", "limit"), [(attention, "MAX_DENSE_MASK"), (regather, "MAX_KEPT_KEYS_PER_TOKEN")])
def test_the_controls_with_dense_masks_or_kept_copies_grow_faster(module, limit, monkeypatch):
    monkeypatch.setattr(module, limit, 10**9)
    assert memory_growth(checkpointing=False) > 2.15
