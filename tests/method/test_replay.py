import pytest
import torch

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.replay import RecordedLatents, replay
from hyrea_plugins.method.spec import find_spec
from hyrea_plugins.utils.padding import pad_rows
from tests.support import cases, reference, tiny


@pytest.fixture
def rollouts():
    model, tokenizer = tiny.hyrea_model(latents_per_span=2)
    spec = find_spec(model.config)
    rows = [tokenizer.encode(prompt) for prompt, _ in cases.table(2).values()][2:9]
    hidden = [reference.hidden_states(model, row) for row in rows]
    latents = [states.roll(1, 0)[torch.tensor(row) == spec.latent_id] for row, states in zip(rows, hidden, strict=True)]
    return model, rows, list(map(RecordedLatents.of, rows, latents)), torch.cat(hidden)


def test_one_stock_pass_gives_the_rollouts_states_padded_or_packed(rollouts):
    model, rows, latents, expected = rollouts
    ids, mask = pad_rows(rows)
    positions = torch.cat([torch.arange(len(row)) for row in rows])[None]
    with replay(model, map(torch.tensor, rows), latents):
        padded = model.model(ids, attention_mask=mask).last_hidden_state[mask.bool()]
        packed = model.model(ids[mask.bool()][None], position_ids=positions, use_cache=False).last_hidden_state[0]
    torch.testing.assert_close(padded, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(packed, expected, atol=1e-4, rtol=0)
    assert (model.model(ids, attention_mask=mask).last_hidden_state[mask.bool()] - expected).abs().max() > 1e-2


def test_latents_are_constants(rollouts):
    model, rows, latents, _ = rollouts
    leaves = [each.vectors.detach().requires_grad_() for each in latents]
    with replay(model, map(torch.tensor, rows), list(map(RecordedLatents.of, rows, leaves))):
        model(pad_rows(rows)[0]).logits.sum().backward()
    assert all(leaf.grad is None for leaf in leaves)
    assert not model.model.embed_tokens.weight.grad[find_spec(model.config).latent_id].any()


def test_a_batch_with_no_span_and_rows_that_are_no_rollouts(rollouts):
    model, ids = rollouts[0], torch.tensor([[5, 6, 7], [8, 9, 10]])
    with replay(model, ids, [RecordedLatents.of([5, 6, 7], torch.zeros(0, 64)), None]):
        replayed = model(ids).logits
    assert torch.equal(replayed, model(ids).logits)


def test_vectors_that_are_missing_or_out_of_place_are_an_error(rollouts):
    model, rows, latents, _ = rollouts
    ids, tensors = pad_rows(rows)[0], list(map(torch.tensor, rows))
    assert len(latents[1].vectors) == len(latents[4].vectors) > 0
    for cause, row, recorded in [
        ("recorded 0 vectors", tensors[1], None),
        ("recorded 1 vectors", tensors[1], RecordedLatents.of(rows[1], latents[1].vectors[1:])),
        ("latents of other tokens", tensors[1], latents[4]),
        ("latents of other tokens", tensors[1].roll(1), latents[1]),
    ]:
        with pytest.raises(HyReaError, match=cause), replay(model, [row], [recorded]):
            model(row[None])
    with pytest.raises(HyReaError, match="was given"), replay(model, tensors, latents):
        model(ids[:2])
    with pytest.raises(HyReaError, match="not replayed"), replay(model, tensors, latents):
        model(inputs_embeds=torch.zeros(1, 2, 64))
