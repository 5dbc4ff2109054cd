import gc
import weakref
from functools import partial

import pytest
import reference
import tiny
import torch
from torch.utils.checkpoint import checkpoint

import hyrea_plugins as hyrea
from hyrea_plugins import attention, loss
from hyrea_plugins.curriculum import ColdStartOptions
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.examples import IGNORED, collate, make_example

PROMPT = 4
REPLACED = [[(5, 12), (12, 19), (25, 31)], [], [(4, 11)], [(10, 17), (20, 27)]]


def build(latents_per_span=1, **options):
    model, tokenizer = tiny.plain_model(**options)
    return model.train(), hyrea.add_markers(model, tokenizer, latents_per_span)


def make_examples(spec, **options):
    examples = []
    for seed, (length, replaced) in enumerate(zip([36, 20, 13, 40], REPLACED, strict=True)):
        ids = tiny.text_ids(length, seed)
        examples.append(
            make_example(ids, [IGNORED] * PROMPT + ids[PROMPT:], replaced, spec, ColdStartOptions(**options))
        )
    return examples


def gradients(model, value):
    model.zero_grad()
    value.backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("checkpointing", [None, {"use_reentrant": False}, {"use_reentrant": True}])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"latents_per_span": 3, "tie_word_embeddings": True},
        {"model_type": "llama", "attention": "eager"},
        {"model_type": "qwen3", "spare_rows": 8},
    ],
)
def test_loss_and_gradients_equal_the_reference(options, checkpointing):
    model, spec = build(**options)
    examples = make_examples(spec)
    expected = reference.loss(model, [example.input_ids for example in examples], [PROMPT] * 4)
    expected_gradients = gradients(model, expected)
    if checkpointing:
        model.gradient_checkpointing_enable(checkpointing)
    actual = loss.cold_start_loss(model, **collate(examples))
    assert error(actual, expected) < 1e-5
    assert error(gradients(model, actual), expected_gradients) < 1e-5


@pytest.mark.parametrize("control", [{"feedback": False}, {"detach": True}])
def test_the_controls_have_other_gradients(control):
    model, spec = build()
    examples = make_examples(spec)
    wrong = gradients(model, reference.loss(model, [e.input_ids for e in examples], [PROMPT] * 4, **control))
    assert error(gradients(model, loss.cold_start_loss(model, **collate(examples))), wrong) > 1e-3


def test_readout_adds_the_mean_loss_of_each_latents_slice():
    model, spec = build(latents_per_span=2)
    ids = tiny.text_ids(16, 0)
    example = make_example(
        ids, [IGNORED] * PROMPT + ids[PROMPT:], [(6, 13)], spec, ColdStartOptions(readout_weight=0.5)
    )
    text_weight = 5 + 2 * 4
    log_probs = model.lm_head(reference.hidden_states(model, example.input_ids)).log_softmax(-1)
    readout = -log_probs[6, ids[6:9]].mean() - log_probs[7, ids[9:13]].mean()
    expected = (reference.loss(model, [example.input_ids], [PROMPT]) * text_weight + 0.5 * readout) / (text_weight + 1)
    assert error(loss.cold_start_loss(model, **collate([example])), expected) < 1e-5


def test_a_chunked_head_changes_nothing(monkeypatch):
    model, spec = build()
    batch = collate(make_examples(spec, readout_weight=1.0))
    whole = gradients(model, loss.cold_start_loss(model, **batch))
    monkeypatch.setattr(loss, "LOGITS_PER_CHUNK", 7 * model.config.vocab_size)
    assert error(gradients(model, loss.cold_start_loss(model, **batch)), whole) < 1e-5


def test_padding_may_be_on_either_side_and_hold_anything():
    model, spec = build()
    row = make_examples(spec)[0].input_ids
    padding = [spec.latent_id] * 3
    mask = torch.tensor([[0] * 3 + [1] * len(row), [1] * len(row) + [0] * 3, [0] * (len(row) + 3)])
    hidden = hyrea.latent_hidden_states(model, torch.tensor([padding + row, row + padding, row + padding]), mask)
    expected = reference.hidden_states(model, row)
    assert error(hidden[0, 3:], expected) < 1e-5
    assert error(hidden[1, :-3], expected) < 1e-5
    assert not hidden[mask == 0].any()


@pytest.mark.parametrize("kind", ["sdpa", "eager"])
def test_the_models_own_forward_is_unchanged_afterwards(kind):
    model, _ = build(attention=kind)
    ids, mask = torch.tensor([tiny.text_ids(9, 0), tiny.text_ids(9, 1)]), torch.tensor([[0] * 4 + [1] * 5, [1] * 9])
    before = model(ids, attention_mask=mask).logits
    hyrea.latent_hidden_states(model, ids, mask)
    assert torch.equal(model(ids, attention_mask=mask).logits, before)


def test_nothing_is_kept_when_no_backward_follows(monkeypatch):
    model, spec = build()
    model.gradient_checkpointing_enable()
    seen, attend = [], attention._attend
    monkeypatch.setattr(attention, "_attend", lambda this, *args: seen.append(weakref.ref(this)) or attend(this, *args))
    loss.cold_start_loss(model, **collate(make_examples(spec)))
    gc.collect()
    assert seen
    assert not any(round_() for round_ in seen)


def test_someone_elses_reentrant_checkpoint_is_refused():
    model, spec = build()
    layer = model.model.layers[0]
    layer.forward = lambda x, stock=layer.forward, **kwargs: checkpoint(partial(stock, **kwargs), x, use_reentrant=True)
    with pytest.raises(HyReaError, match="Reentrant"):
        loss.cold_start_loss(model, **collate(make_examples(spec)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model_type": "gemma2"}, "gemma2"),
        ({"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 0}, "sliding"),
        ({"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}, "dynamic"),
    ],
)
def test_attention_that_rounds_cannot_reproduce_is_refused(options, cause):
    model, _ = build(**options)
    with pytest.raises(HyReaError, match=cause):
        hyrea.latent_hidden_states(model, torch.tensor([[1, 2]]))


def test_a_leading_latent_is_refused():
    model, spec = build()
    with pytest.raises(HyReaError, match="starts with <latent>"):
        hyrea.latent_hidden_states(model, torch.tensor([[5, spec.latent_id, 6]]), torch.tensor([[0, 1, 1]]))


@pytest.mark.parametrize("autocast", [False, True])
def test_bfloat16_differs_by_rounding_only(autocast):
    model, spec = build()
    model.gradient_checkpointing_enable()
    batch = collate(make_examples(spec))
    expected = gradients(model, loss.cold_start_loss(model, **batch))
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        rounded = loss.cold_start_loss(model if autocast else model.bfloat16(), **batch)
    assert error(gradients(model, rounded).float(), expected) < 0.1
