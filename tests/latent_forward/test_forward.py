import copy
import gc
import weakref
from functools import partial
from itertools import accumulate

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import hyrea_plugins as hyrea
from hyrea_plugins.cold_start import losses as loss
from hyrea_plugins.cold_start.curriculum import ColdStartOptions
from hyrea_plugins.cold_start.targets import IGNORE_INDEX, collate, make_example
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.latent_forward import rounds as forward
from hyrea_plugins.latent_forward.two_pass import TwoPass
from tests.support import reference, tiny

PROMPT = 4
LLAMA3_ROPE = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3_ROPE["original_max_position_embeddings"] = 16
REPLACED = [[(5, 12), (12, 19), (25, 31)], [], [(4, 11)], [(10, 17), (20, 27)]]


def build(latents_per_span=1, **options):
    model, tokenizer = tiny.plain_model(**copy.deepcopy(options))
    for weight in model.parameters():
        if weight.dim() == 1:  # norms start at one and biases at zero, where a mistake in them would not show
            weight.data += 0.2 * torch.randn_like(weight)
    return model.train(), hyrea.add_markers(model, tokenizer, latents_per_span)


def make_examples(spec, **options):
    examples = []
    for seed, (length, replaced) in enumerate(zip([36, 20, 13, 40], REPLACED, strict=True)):
        ids = tiny.text_ids(length, seed)
        examples.append(
            make_example(ids, [IGNORE_INDEX] * PROMPT + ids[PROMPT:], replaced, spec, ColdStartOptions(**options))
        )
    return examples


def value(model, batch, passes=1):
    return loss.cold_start_loss(model, **batch, two_pass=TwoPass() if passes == 2 else None).value


def gradients(model, result):
    model.zero_grad()
    result.backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("checkpointing", [None, {"use_reentrant": False}, {"use_reentrant": True}])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"latents_per_span": 3, "tie_word_embeddings": True},
        {"model_type": "llama", "attention": "eager"},
        {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "rope_scaling": LLAMA3_ROPE},
        {"model_type": "qwen3", "spare_rows": 8, "num_attention_heads": 4, "num_key_value_heads": 2},
        {"latents_per_span": 8, "initializer_range": 0.05, "rope_scaling": {"rope_type": "yarn", "factor": 4.0}},
    ],
)
def test_loss_and_gradients_equal_the_reference(options, checkpointing, passes):
    model, spec = build(**options)
    examples = make_examples(spec)
    expected = reference.loss(model, [example.input_ids for example in examples], [PROMPT] * 4)
    expected_gradients = gradients(model, expected)
    if checkpointing:
        model.gradient_checkpointing_enable(checkpointing)
    actual = value(model, collate(examples), passes)
    assert error(actual, expected) < 1e-5
    assert error(gradients(model, actual), expected_gradients) < 1e-5


@pytest.mark.parametrize("control", [{"feedback": False}, {"detach": True}])
def test_the_controls_have_other_gradients(control):
    model, spec = build()
    examples = make_examples(spec)
    wrong = gradients(model, reference.loss(model, [e.input_ids for e in examples], [PROMPT] * 4, **control))
    assert error(gradients(model, value(model, collate(examples))), wrong) > 1e-3


def test_readout_adds_the_mean_loss_of_each_latents_slice():
    model, spec = build(latents_per_span=2)
    ids = tiny.text_ids(16, 0)
    example = make_example(
        ids, [IGNORE_INDEX] * PROMPT + ids[PROMPT:], [(6, 13)], spec, ColdStartOptions(readout_weight=0.5)
    )
    text_weight = 5 + 2 * 4
    log_probs = model.lm_head(reference.hidden_states(model, example.input_ids)).log_softmax(-1)
    readout = -log_probs[6, ids[6:9]].mean() - log_probs[7, ids[9:13]].mean()
    expected = (reference.loss(model, [example.input_ids], [PROMPT]) * text_weight + 0.5 * readout) / (text_weight + 1)
    assert error(value(model, collate([example])), expected) < 1e-5


@pytest.mark.parametrize("passes", [1, 2])
def test_a_chunked_head_changes_nothing(monkeypatch, passes):
    model, spec = build()
    batch = collate(make_examples(spec, readout_weight=1.0))
    whole = gradients(model, value(model, batch))
    monkeypatch.setattr(loss, "LOGITS_PER_CHUNK", 7 * model.config.vocab_size)
    assert error(gradients(model, value(model, batch, passes)), whole) < 1e-5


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


def test_torchs_default_device_does_not_matter():
    model, spec = build()
    ids = torch.tensor([make_examples(spec)[0].input_ids])
    with torch.device("meta"):
        plan = forward.plan_batch(model, ids, None)
    assert all(
        map(torch.equal, *([each.seen for each in x.rounds] for x in (plan, forward.plan_batch(model, ids, None))))
    )


def test_a_graph_can_be_differentiated_twice_over():
    model, spec = build()
    result = value(model, collate(make_examples(spec)))
    weights = list(model.parameters())
    torch.autograd.grad(result, weights[0], retain_graph=True)
    first = [each.clone() for each in torch.autograd.grad(result, weights, retain_graph=True)]
    assert all(map(torch.equal, first, torch.autograd.grad(result, weights)))


def test_frozen_layers_and_hooks_on_projections_are_honoured():
    model, spec = build()
    model.model.layers[0].requires_grad_(False)
    model.model.layers[1].mlp.up_proj.register_forward_hook(lambda module, inputs, output: 2 * output)
    examples, weights = make_examples(spec), [weight for weight in model.parameters() if weight.requires_grad]
    results = value(model, collate(examples)), reference.loss(model, [e.input_ids for e in examples], [PROMPT] * 4)
    assert max(map(error, *(torch.autograd.grad(result, weights) for result in results))) < 1e-4
    with pytest.raises(HyReaError, match="two passes give latents that differ"):
        value(model, collate(examples), passes=2)


@pytest.mark.parametrize(("passes", "expected"), [(1, "all"), (2, "one")])
def test_how_many_layers_gradients_are_held_at_once(passes, expected):
    """A weight's whole gradient exists from its first product in the backward until it is handed over."""
    model, spec = build(num_hidden_layers=4, intermediate_size=72)
    result, events = value(model, collate(make_examples(spec)), passes), []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            output = operator(*args, **(kwargs or {}))
            if operator is torch.ops.aten.mm.default and sorted(output.shape) == [64, 72]:
                events.append(1)
            return output

    for name, weight in model.named_parameters():
        if ".mlp." in name:
            weight.register_post_accumulate_grad_hook(lambda weight: events.append(-1))
    with Watch():
        result.backward()
    most = max(accumulate(events))
    assert most == 4 * 3 if expected == "all" else 0 < most <= 3


def test_nothing_is_kept_when_no_backward_follows(monkeypatch):
    model, spec = build()
    model.gradient_checkpointing_enable()
    seen, run = [], forward.run_layer
    monkeypatch.setattr(forward, "run_layer", lambda *args: seen.append(weakref.ref(args[-1].memory)) or run(*args))
    value(model, collate(make_examples(spec)))
    gc.collect()
    assert seen
    assert not any(memory() is not None for memory in seen)


def test_someone_elses_reentrant_checkpoint_is_refused():
    model, spec = build()
    layer = model.model.layers[0]
    layer.forward = lambda x, stock=layer.forward, **kwargs: checkpoint(partial(stock, **kwargs), x, use_reentrant=True)
    with pytest.raises(HyReaError, match="another library has replaced"):
        value(model, collate(make_examples(spec)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model_type": "mistral"}, "mistral"),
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


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("autocast", [False, True])
def test_bfloat16_differs_by_rounding_only(autocast, passes):
    model, spec = build(model_type="qwen3")
    model.gradient_checkpointing_enable()
    batch = collate(make_examples(spec))
    expected = gradients(model, value(model, batch))
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        rounded = value(model if autocast else model.bfloat16(), batch, passes)
    assert error(gradients(model, rounded).float(), expected) < 0.1
