from typing import NamedTuple

import pytest
import torch

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.replay import RecordedLatents, replay
from hyrea_plugins.method.spec import find_spec
from hyrea_plugins.utils.padding import pad_rows
from tests.support import cases, reference, tiny


class Rollouts(NamedTuple):
    model: torch.nn.Module
    rows: list[torch.Tensor]
    input_ids: torch.Tensor  # the rows, padded
    attention_mask: torch.Tensor
    latents: list[RecordedLatents]
    hidden_states: torch.Tensor  # [tokens of all rows, hidden]


@pytest.fixture
def rollouts():
    model, tokenizer = tiny.hyrea_model(latents_per_span=2)
    latent_id = find_spec(model.config).latent_id
    chosen_cases = list(cases.table(latents_per_span=2).values())[2:9]
    prompts = [tokenizer.encode(case.prompt) for case in chosen_cases]
    rows = [torch.tensor(prompt) for prompt in prompts]
    hidden_states = [reference.hidden_states(model, prompt) for prompt in prompts]
    latents = []
    for row, hidden in zip(rows, hidden_states, strict=True):
        previous_hidden = hidden.roll(1, dims=0)
        latents.append(RecordedLatents.of(row.tolist(), previous_hidden[row == latent_id]))
    input_ids, attention_mask = pad_rows(prompts)
    return Rollouts(model, rows, input_ids, attention_mask, latents, torch.cat(hidden_states))


def test_one_stock_pass_gives_the_rollouts_states_padded_or_packed(rollouts):
    decoder = rollouts.model.model

    def run_padded():
        output = decoder(rollouts.input_ids, attention_mask=rollouts.attention_mask)
        return output.last_hidden_state[rollouts.attention_mask.bool()]

    def run_packed():
        input_ids = torch.cat(rollouts.rows)
        position_ids = torch.cat([torch.arange(len(row)) for row in rollouts.rows])
        return decoder(input_ids[None], position_ids=position_ids[None], use_cache=False).last_hidden_state[0]

    with replay(rollouts.model, rollouts.rows, rollouts.latents):
        torch.testing.assert_close(run_padded(), rollouts.hidden_states, atol=1e-4, rtol=0)
        torch.testing.assert_close(run_packed(), rollouts.hidden_states, atol=1e-4, rtol=0)
    assert (run_padded() - rollouts.hidden_states).abs().max() > 1e-2  # the control


def test_latents_are_constants(rollouts):
    model = rollouts.model
    latents = [recorded._replace(vectors=recorded.vectors.detach().requires_grad_()) for recorded in rollouts.latents]
    with replay(model, rollouts.rows, latents):
        model(rollouts.input_ids).logits.sum().backward()
    assert all(recorded.vectors.grad is None for recorded in latents)
    latent_id = find_spec(model.config).latent_id
    assert not model.model.embed_tokens.weight.grad[latent_id].any()


def test_a_batch_with_no_span_and_rows_that_are_no_rollouts(rollouts):
    model = rollouts.model
    input_ids = torch.tensor([[5, 6, 7], [8, 9, 10]])
    no_latents = RecordedLatents.of([5, 6, 7], torch.zeros(0, model.config.hidden_size))
    with replay(model, input_ids, [no_latents, None]):
        replayed_logits = model(input_ids).logits
    assert torch.equal(replayed_logits, model(input_ids).logits)


def test_a_row_with_the_wrong_latents_is_an_error(rollouts):
    model = rollouts.model
    row = rollouts.rows[1]
    right_latents = rollouts.latents[1]
    another_rows_latents = rollouts.latents[4]
    assert len(right_latents.vectors) == len(another_rows_latents.vectors) > 0
    for cause, given_row, given_latents in [
        ("recorded 0 vectors", row, None),
        ("recorded 1 vectors", row, right_latents._replace(vectors=right_latents.vectors[1:])),
        ("latents of other tokens", row, another_rows_latents),
        ("latents of other tokens", row.roll(1), right_latents),
    ]:
        with pytest.raises(HyReaError, match=cause), replay(model, [given_row], [given_latents]):
            model(given_row[None])


def test_a_forward_that_does_not_take_the_latents_is_an_error(rollouts):
    model = rollouts.model
    with pytest.raises(HyReaError, match="was given"), replay(model, rollouts.rows, rollouts.latents):
        model(rollouts.input_ids[:2])
    with pytest.raises(HyReaError, match="not replayed"), replay(model, rollouts.rows, rollouts.latents):
        model(inputs_embeds=torch.zeros(1, 2, model.config.hidden_size))
