"""What every LatentForward must do: give the reference loop's loss and gradient."""

import pytest
import torch

from hyrea_plugins.cold_start.targets import collate
from hyrea_plugins.latent_forward.interface import LatentForward, Loss
from tests.support import reference
from tests.support.gradients import (
    FORWARDS,
    gradient_of,
    loss_value,
    make_examples,
    make_model,
    reference_loss,
    relative_error,
)

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}
MODELS = [
    {},
    {"latents_per_span": 3, "tie_word_embeddings": True},
    {"model_type": "llama", "attention": "eager"},
    {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "rope_scaling": LLAMA3_ROPE},
    {"model_type": "qwen3", "spare_rows": 8, "num_attention_heads": 4, "num_key_value_heads": 2},
    {"latents_per_span": 8, "initializer_range": 0.05, "rope_scaling": {"rope_type": "yarn", "factor": 4.0}},
]


def test_every_forward_of_the_package_is_tested_here():
    subclasses = LatentForward.__subclasses__()
    assert {forward for forward in subclasses if forward.__module__.startswith("hyrea_plugins")} == set(FORWARDS)


@pytest.mark.parametrize("forward", FORWARDS)
@pytest.mark.parametrize("checkpointing", [None, {"use_reentrant": False}, {"use_reentrant": True}])
@pytest.mark.parametrize("options", MODELS)
def test_loss_and_gradients_equal_the_reference(options, checkpointing, forward):
    model, spec = make_model(**options)
    examples = make_examples(spec)
    expected = reference_loss(model, examples)
    expected_gradient = gradient_of(model, expected)
    if checkpointing:
        model.gradient_checkpointing_enable(checkpointing)
    actual = loss_value(model, collate(examples), forward)
    assert relative_error(actual, expected) < 1e-5
    assert relative_error(gradient_of(model, actual), expected_gradient) < 1e-5


@pytest.mark.parametrize("control", [{"feedback": False}, {"detach": True}])
def test_the_controls_have_other_gradients(control):
    model, spec = make_model()
    examples = make_examples(spec)
    wrong = gradient_of(model, reference_loss(model, examples, **control))
    assert relative_error(gradient_of(model, loss_value(model, collate(examples))), wrong) > 1e-3


@pytest.mark.parametrize("forward", FORWARDS)
def test_a_loss_on_the_latents_themselves_has_the_exact_gradient(forward):
    model, spec = make_model(latents_per_span=2)
    examples = make_examples(spec)
    batch = collate(examples)

    def loss_of(latents, lm_head):
        """Each latent has a target of its own, so their order matters."""
        return torch.nn.functional.cross_entropy(lm_head(latents), torch.arange(len(latents)))

    def reference_gradient(**controls):
        latents = []
        for example in examples:
            hidden = reference.hidden_states(model, example.input_ids, **controls)
            latents += [hidden[index - 1] for index, token in enumerate(example.input_ids) if token == spec.latent_id]
        return gradient_of(model, loss_of(torch.stack(latents), model.lm_head))

    loss = forward().compute_loss(
        model,
        batch["input_ids"],
        batch["attention_mask"],
        lambda states, lm_head: Loss(loss_of(states.latents(), lm_head), {}),
    )
    actual = gradient_of(model, loss.value)
    assert relative_error(actual, reference_gradient()) < 1e-4
    assert relative_error(actual, reference_gradient(detach=True)) > 1e-3


@pytest.mark.parametrize("forward", FORWARDS)
@pytest.mark.parametrize("autocast", [False, True])
def test_bfloat16_differs_by_rounding_only(autocast, forward):
    model, spec = make_model(model_type="qwen3")
    model.gradient_checkpointing_enable()
    batch = collate(make_examples(spec))
    expected = gradient_of(model, loss_value(model, batch))
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        rounded = loss_value(model if autocast else model.bfloat16(), batch, forward)
    assert relative_error(gradient_of(model, rounded).float(), expected) < 0.1
