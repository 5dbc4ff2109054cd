import pytest
import torch

from hyrea_plugins.cold_start import cross_entropy, losses
from hyrea_plugins.cold_start.metrics import RunningMetrics
from hyrea_plugins.cold_start.options import ColdStartOptions
from hyrea_plugins.cold_start.targets import collate, make_example
from hyrea_plugins.latent_forward.interface import LossTerm
from hyrea_plugins.latent_forward.rounds import Rounds
from tests.support import reference, tiny
from tests.support.gradients import (
    FORWARDS,
    gradient_of,
    labels_of,
    loss_value,
    make_examples,
    make_model,
    reference_loss,
    relative_error,
)


def logged(loss):
    metrics = RunningMetrics()
    metrics.add(loss.terms, token_counts=torch.tensor([1, 4]))
    return metrics.read(sum_over_ranks=lambda tensor: tensor)


def test_readout_adds_the_mean_loss_of_each_latents_slice():
    model, spec = make_model(latents_per_span=2)
    ids = tiny.text_ids(16, 0)
    example = make_example(ids, labels_of(ids), [(6, 13)], spec, ColdStartOptions(readout_weight=0.5))
    other_weight = 5 + 2 * 4  # five tokens of text, and two switch tokens
    log_probs = model.lm_head(reference.hidden_states(model, example.input_ids)).log_softmax(-1)
    readout = -log_probs[6, ids[6:9]].mean() - log_probs[7, ids[9:13]].mean()
    expected = (reference_loss(model, [example]) * other_weight + 0.5 * readout) / (other_weight + 1)

    loss = losses.cold_start_loss(model, collate([example]), Rounds())
    assert relative_error(loss.value, expected) < 1e-5
    assert logged(loss) == pytest.approx(
        {
            "loss": expected.item(),
            "text_loss": reference_loss(model, [example], switch_weight=0).item(),
            "switch_loss": reference_loss(model, [example], switch_weight=1e9).item(),
            "readout_loss": readout.item() / 2,
            "replaced_share": 0.25,
        },
        rel=1e-5,
    )


def test_a_targets_term_does_not_depend_on_its_token():
    """The text here holds a switch token's id, as no real row does."""
    model, spec = make_model()
    ids = [*tiny.text_ids(8, 0), spec.end_id]
    example = make_example(ids, labels_of(ids), [], spec, ColdStartOptions())
    assert "switch_loss" not in logged(losses.cold_start_loss(model, collate([example]), Rounds()))


@pytest.mark.parametrize("forward", FORWARDS)
def test_a_chunked_head_changes_nothing(monkeypatch, forward):
    model, spec = make_model()
    batch = collate(make_examples(spec, readout_weight=1.0))
    whole = gradient_of(model, loss_value(model, batch))
    monkeypatch.setattr(cross_entropy, "LOGITS_PER_CHUNK", 7 * model.config.vocab_size)
    assert relative_error(gradient_of(model, loss_value(model, batch, forward)), whole) < 1e-5


@pytest.mark.parametrize("forward", FORWARDS)
def test_a_term_added_as_the_docs_say_is_trained_and_logged(monkeypatch, forward):
    model, spec = make_model()
    examples = make_examples(spec)
    batch = collate(examples)
    original = losses.loss_terms

    def with_new_term(batch, states, *args):
        sizes = states.latents().float().abs().mean(-1)
        return {**original(batch, states, *args), "size": LossTerm(sizes, torch.full_like(sizes, 5.0))}

    sizes = []
    for example in examples:
        hidden = reference.hidden_states(model, example.input_ids)
        sizes += [hidden[i - 1].abs().mean() for i, token in enumerate(example.input_ids) if token == spec.latent_id]
    sizes = torch.stack(sizes)
    expected = gradient_of(model, reference_loss(model, examples) + 5.0 * sizes.sum() / losses.batch_weight(batch))
    without_the_term = gradient_of(model, loss_value(model, batch, forward))

    monkeypatch.setattr(losses, "loss_terms", with_new_term)
    loss = losses.cold_start_loss(model, batch, forward())
    assert logged(loss)["size_loss"] == pytest.approx(sizes.mean().item(), rel=1e-5)
    assert relative_error(gradient_of(model, loss.value), expected) < 1e-5
    assert relative_error(without_the_term, expected) > 1e-3
