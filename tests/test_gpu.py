"""The core on a GPU, against the reference on the CPU. It needs only torch and transformers."""

import copy
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from hyrea_plugins.cold_start import entropy
from hyrea_plugins.cold_start.targets import collate
from hyrea_plugins.latent_forward import attention, rounds
from hyrea_plugins.method.replay import RecordedLatents, replay
from hyrea_plugins.method.spec import find_spec
from hyrea_plugins.utils.padding import pad_rows
from hyrea_plugins.vllm_plugin import recorder
from hyrea_plugins.vllm_plugin.feedback import Feedback
from tests.support import cases, reference, tiny
from tests.support.gradients import (
    FORWARDS,
    gradient_of,
    loss_value,
    make_examples,
    make_model,
    reference_loss,
    relative_error,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
GPU = torch.device("cuda")
CALM = {"latents_per_span": 2, "initializer_range": 0.05}  # larger random weights blow bfloat16's rounding up


@pytest.mark.parametrize("forward", FORWARDS)
@pytest.mark.parametrize("recomputed", [0, 1, 2])
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "autocast"])
@pytest.mark.parametrize("options", [CALM, {"model_type": "qwen3", "num_attention_heads": 4}])
def test_gradients_equal_the_reference(options, precision, recomputed, forward, monkeypatch):
    model, spec = make_model(**options)
    examples = make_examples(spec)
    expected = gradient_of(model, reference_loss(model, examples))
    control = gradient_of(model, reference_loss(model, examples, feedback=False))

    model.to(GPU, torch.bfloat16 if precision == "bfloat16" else torch.float32)
    model.gradient_checkpointing_enable()
    monkeypatch.setattr(rounds, "count_layers_that_fit", lambda *_: 2 - recomputed)
    flash_attention = mock.Mock(wraps=attention.flash_attention)
    monkeypatch.setattr(attention, "flash_attention", flash_attention)
    batch = {name: tensor.to(GPU) for name, tensor in collate(examples).items()}
    with torch.autocast("cuda", torch.bfloat16, enabled=precision == "autocast"):
        loss = loss_value(model, batch, forward)
    actual = gradient_of(model, loss).float().cpu()
    assert relative_error(actual, expected) < (1e-4 if precision == "float32" else 0.1)
    assert relative_error(actual, control) > 0.2
    assert flash_attention.called == (precision != "float32")


def test_generate():
    table = cases.Cases(*cases.make_model(latents_per_span=2))
    with GPU:
        responses = cases.generate(copy.deepcopy(table.model).to(GPU), table.prompts)
    table.check([response[:limit] for response, limit in zip(responses, table.limits, strict=True)])


def test_scoring():
    model, _ = tiny.plain_model()
    rows, steps = [tiny.text_ids(30, 0), tiny.text_ids(12, 1)], [[(5, 9), (14, 30)], [(1, 11)]]
    expected = entropy.step_entropies(model, rows, steps, model.device)
    assert entropy.step_entropies(model.to(GPU), rows, steps, GPU) == pytest.approx(expected, rel=1e-4)


@torch.no_grad()
def test_the_engines_steps_never_wait_for_the_device_and_their_recording_replays(monkeypatch):
    """The loop below calls `Feedback` as vLLM's runners do."""
    table = cases.Cases(*cases.make_model(latents_per_span=2))
    model, spec, prompt = copy.deepcopy(table.model).to(GPU), table.spec, table.prompts[1]
    sizes = SimpleNamespace(dtype=model.dtype, get_vocab_size=lambda: model.config.vocab_size)
    sizes.get_hidden_size = lambda: model.config.hidden_size
    config = SimpleNamespace(model_config=sizes, scheduler_config=SimpleNamespace(max_num_seqs=2))
    feedback = Feedback(spec, config, GPU)
    feedback.recorder.start()
    request = SimpleNamespace(req_id="0", sampling_params=SimpleNamespace(extra_args=recorder.request_tag("name")))
    feedback.track(SimpleNamespace(finished_req_ids=[], scheduled_new_reqs=[request]))
    monkeypatch.setattr(recorder, "_PENDING_ROWS", 5)

    def without_waiting(method, *args):
        torch.cuda.set_sync_debug_mode("error")
        try:
            method(*args)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    ids, cache, response = torch.tensor(prompt, device=GPU), None, []
    for _ in table.expected[1]:
        embedded, end = model.model.embed_tokens(ids), len(prompt) + len(response)
        inputs, positions = torch.empty_like(embedded), torch.arange(end - len(ids), end, device=GPU)
        without_waiting(feedback.feed, ["0"], torch.tensor([0, len(ids)], device=GPU), ids, embedded, inputs)
        output = model.model(inputs_embeds=inputs[None], past_key_values=cache, use_cache=True)
        hidden, cache = output.last_hidden_state[0], output.past_key_values
        logits = model.lm_head(hidden[-1:])
        without_waiting(feedback.constrain, logits)
        ids = logits.argmax(-1)
        without_waiting(feedback.overrule, ids)
        without_waiting(feedback.keep, hidden, positions, ids[:, None])
        response.append(ids.item())
    assert response == table.expected[1]

    latents = recorder.unpack_latents(feedback.recorder.take(["name"])[0], len(prompt), response, spec.latent_id, sizes)
    row = pad_rows([prompt + response])[0].to(GPU)
    with replay(model, row, [RecordedLatents.of(prompt + response, latents)]):
        replayed = model.model(row).last_hidden_state[0].cpu()
    expected = reference.hidden_states(table.model, prompt + response)
    assert len(latents) == response.count(find_spec(model.config).latent_id) > 0
    assert relative_error(replayed, expected) < 1e-4
    assert relative_error(model.model(row).last_hidden_state[0].cpu(), expected) > 1e-2
