from concurrent.futures import ThreadPoolExecutor

import pytest
import reference
import tiny
import torch
from transformers import AutoModelForCausalLM, GenerationConfig

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.spec import find_spec

TOKENS = 24


def generate(model, prompts, **options):
    width, pad, end = max(map(len, prompts)), model.config.pad_token_id, model.config.eos_token_id
    ids = torch.tensor([[pad] * (width - len(prompt)) + prompt for prompt in prompts])
    rows = model.generate(ids, attention_mask=(ids != pad).long(), max_new_tokens=TOKENS, **options)[:, width:].tolist()
    return [row[: row.index(end) + 1] if end in row else row for row in rows]


@pytest.mark.parametrize("options", [{}, {"latents_per_span": 3, "model_type": "llama"}, {"model_type": "qwen3"}])
def test_greedy_decoding_equals_the_plain_loop(options):
    model, _ = tiny.hyrea_model(banned_bias=3.0, **options)  # the banned tokens would win
    spec = find_spec(model.config)
    prompts = reference.prompts(spec)
    expected = [reference.greedy(model, prompt, TOKENS) for prompt in prompts]
    assert sum(response.count(spec.start_id) for response in expected) >= len(prompts)
    assert generate(model, prompts) == expected
    assert generate(model, prompts, use_cache=False) == expected
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda prompt: generate(model, [prompt])[0], prompts)) == expected
    assert [reference.greedy(model, prompt, TOKENS, feedback=False) for prompt in prompts] != expected


def test_sampled_spans_are_well_formed(checkpoint):
    model = AutoModelForCausalLM.from_pretrained(checkpoint)
    spec = find_spec(model.config)
    prompt = tiny.text_ids(6, 0)
    torch.manual_seed(0)
    settings = {"do_sample": True, "temperature": 1.5, "top_k": 20, "no_repeat_ngram_size": 2}
    responses = generate(model, [prompt], num_return_sequences=16, **settings)
    assert sum(response.count(spec.start_id) for response in responses) > 8
    assert all(reference.log_probs(model, prompt, response).isfinite().all() for response in responses)


def test_an_ordinary_model_decodes_as_stock():
    model, _ = tiny.plain_model()
    ids, settings = torch.tensor([tiny.text_ids(6, 0)]), {"max_new_tokens": 8, "num_beams": 2}
    assert torch.equal(model.generate(ids, **settings), type(model).generate.__wrapped__(model, ids, **settings))


@pytest.mark.parametrize(
    "options",
    [{"num_beams": 2}, {"prompt_lookup_num_tokens": 2}, {"generation_config": GenerationConfig(num_beams=2)}],
)
def test_inexact_modes_are_refused(options):
    with pytest.raises(HyReaError, match="cannot generate with"):
        generate(tiny.hyrea_model()[0], [[1, 2]], **options)


def test_continuous_batching_is_refused():
    with pytest.raises(HyReaError, match="continuous batching"):
        tiny.hyrea_model()[0].generate_batch([[1, 2]], GenerationConfig(max_new_tokens=2))
