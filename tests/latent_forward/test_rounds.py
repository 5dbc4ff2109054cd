"""What is particular to the rounds: padding, memory, and the models that they refuse."""

import gc
import weakref
from functools import partial
from itertools import accumulate

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import hyrea_plugins as hyrea
from hyrea_plugins.cold_start.targets import collate
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.latent_forward import rounds
from hyrea_plugins.latent_forward.plan import plan_batch
from hyrea_plugins.latent_forward.two_pass import TwoPass
from tests.support import reference
from tests.support.gradients import loss_value, make_examples, make_model, reference_loss, relative_error


def test_padding_may_be_on_either_side_and_hold_anything():
    model, spec = make_model()
    row = make_examples(spec)[0].input_ids
    padding = [spec.latent_id] * 3
    input_ids = torch.tensor([padding + row, row + padding, row + padding])
    mask = torch.tensor([[0] * 3 + [1] * len(row), [1] * len(row) + [0] * 3, [0] * (len(row) + 3)])
    hidden = hyrea.latent_hidden_states(model, input_ids, mask)
    expected = reference.hidden_states(model, row)
    assert relative_error(hidden[0, 3:], expected) < 1e-5
    assert relative_error(hidden[1, :-3], expected) < 1e-5
    assert not hidden[mask == 0].any()


def test_torchs_default_device_does_not_matter():
    model, spec = make_model()
    input_ids = torch.tensor([make_examples(spec)[0].input_ids])
    expected = plan_batch(model, input_ids, None)
    with torch.device("meta"):
        actual = plan_batch(model, input_ids, None)
    for actual_round, expected_round in zip(actual.rounds, expected.rounds, strict=True):
        assert torch.equal(actual_round.key_indices, expected_round.key_indices)


def test_a_graph_can_be_differentiated_twice_over():
    model, spec = make_model()
    loss = loss_value(model, collate(make_examples(spec)))
    weights = list(model.parameters())
    torch.autograd.grad(loss, weights[0], retain_graph=True)
    first = [gradient.clone() for gradient in torch.autograd.grad(loss, weights, retain_graph=True)]
    assert all(map(torch.equal, first, torch.autograd.grad(loss, weights)))


def test_frozen_layers_and_hooks_on_projections_are_honoured():
    model, spec = make_model()
    model.model.layers[0].requires_grad_(False)
    model.model.layers[1].mlp.up_proj.register_forward_hook(lambda module, inputs, output: 2 * output)
    examples = make_examples(spec)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    actual = torch.autograd.grad(loss_value(model, collate(examples)), weights)
    expected = torch.autograd.grad(reference_loss(model, examples), weights)
    assert max(map(relative_error, actual, expected)) < 1e-4
    with pytest.raises(HyReaError, match="two passes give latents that differ"):
        loss_value(model, collate(examples), TwoPass)


def most_mlp_gradients_held(forward):
    """A weight's whole gradient exists from its first product in the backward until it is handed over."""
    model, spec = make_model(num_hidden_layers=4, intermediate_size=72)
    loss = loss_value(model, collate(make_examples(spec)), forward)
    changes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            output = operator(*args, **(kwargs or {}))
            if operator is torch.ops.aten.mm.default and sorted(output.shape) == [64, 72]:
                changes.append(1)
            return output

    for name, weight in model.named_parameters():
        if ".mlp." in name:
            weight.register_post_accumulate_grad_hook(lambda weight: changes.append(-1))
    with Watch():
        loss.backward()
    return max(accumulate(changes))


def test_rounds_hold_all_layers_gradients_and_two_passes_one_layers():
    assert most_mlp_gradients_held(rounds.Rounds) == 4 * 3
    assert 0 < most_mlp_gradients_held(TwoPass) <= 3


def test_nothing_is_kept_when_no_backward_follows(monkeypatch):
    model, spec = make_model()
    model.gradient_checkpointing_enable()
    caches = []
    original = rounds.run_layer

    def run_layer(layer, hidden, context, state, **kwargs):
        caches.append(weakref.ref(state.cache))
        return original(layer, hidden, context, state, **kwargs)

    monkeypatch.setattr(rounds, "run_layer", run_layer)
    loss_value(model, collate(make_examples(spec)))
    gc.collect()
    assert caches
    assert all(cache() is None for cache in caches)


def test_someone_elses_reentrant_checkpoint_is_refused():
    model, spec = make_model()
    layer = model.model.layers[0]
    original = layer.forward
    layer.forward = lambda hidden, **kwargs: checkpoint(partial(original, **kwargs), hidden, use_reentrant=True)
    with pytest.raises(HyReaError, match="another library has replaced"):
        loss_value(model, collate(make_examples(spec)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model_type": "mistral"}, "mistral"),
        ({"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 0}, "sliding"),
        ({"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}, "dynamic"),
    ],
)
def test_attention_that_rounds_cannot_reproduce_is_refused(options, cause):
    model, _ = make_model(**options)
    with pytest.raises(HyReaError, match=cause):
        hyrea.latent_hidden_states(model, torch.tensor([[1, 2]]))


def test_a_leading_latent_is_refused():
    model, spec = make_model()
    with pytest.raises(HyReaError, match="starts with <latent>"):
        hyrea.latent_hidden_states(model, torch.tensor([[5, spec.latent_id, 6]]), torch.tensor([[0, 1, 1]]))
