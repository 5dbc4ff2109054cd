import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import AutoModelForCausalLM, GenerationConfig, TextIteratorStreamer, pipeline

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import find_spec
from tests.support import reference, tiny
from tests.support.cases import Cases, generate, make_model

MODELS = [{}, {"latents_per_span": 3, "model_type": "llama"}, {"model_type": "qwen3"}]


@pytest.fixture(scope="module", params=MODELS, ids=str)
def cases(request):
    model, tokenizer = make_model(**request.param)
    return Cases(model, tokenizer)


@pytest.mark.parametrize("use_cache", [True, False])
def test_a_left_padded_batch(cases, use_cache):
    responses = generate(cases.model, cases.prompts, use_cache=use_cache)
    cases.check([response[:limit] for response, limit in zip(responses, cases.limits, strict=True)])


def test_several_threads_stream_from_one_model(cases):
    streamers = [TextIteratorStreamer(cases.tokenizer, skip_prompt=True, timeout=120) for _ in cases.names]

    def stream(prompt, limit, streamer):
        return generate(cases.model, [prompt], limit, streamer=streamer)[0]

    with ThreadPoolExecutor(4) as threads:
        responses = threads.map(stream, cases.prompts, cases.limits, streamers)
        cases.check_text(["".join(streamer) for streamer in streamers])
        cases.check(list(responses))


def test_the_pipeline(cases, tmp_path):
    folder = tiny.save(tmp_path, cases.model, cases.tokenizer)
    generator = pipeline("text-generation", folder, device="cpu")
    responses = []
    for text, prompt, limit in zip(cases.texts, cases.prompts, cases.limits, strict=True):
        (output,) = generator(text, max_new_tokens=limit, do_sample=False, return_tensors=True)
        responses.append(output["generated_token_ids"][len(prompt) :])
    cases.check(responses)


@pytest.mark.parametrize("option", ["suppress_tokens", "bad_words_ids"])
def test_banning_the_start_marker_gives_explicit_decoding(cases, option):
    stock_model = copy.deepcopy(cases.model)
    del stock_model.config.hyrea
    prompts = cases.prompts[:3]
    bans = {"suppress_tokens": [cases.spec.start_id], "bad_words_ids": [[cases.spec.start_id]]}
    explicit = generate(cases.model, prompts, **{option: bans[option]})
    assert explicit == generate(stock_model, prompts, suppress_tokens=cases.spec.marker_ids)
    assert explicit != generate(cases.model, prompts)


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 1.5, "top_k": 20, "no_repeat_ngram_size": 2},
        {"temperature": 1e6, "top_k": 0, "typical_p": 0.5, "repetition_penalty": 5.0, "min_new_tokens": 20},
    ],
)
def test_sampled_spans_are_well_formed(checkpoint, settings):
    model = AutoModelForCausalLM.from_pretrained(checkpoint)
    prompt = [*tiny.text_ids(6, 0), find_spec(model.config).start_id]
    torch.manual_seed(0)
    responses = generate(model, [prompt], do_sample=True, num_return_sequences=16, **settings)
    assert all(reference.log_probs(model, prompt, response).isfinite().all() for response in responses)


def test_a_decoder_that_skips_its_hooks_is_still_fed(cases, monkeypatch):
    """vLLM 0.36 makes transformers' decoder classes do that, for the rest of the process."""

    def call_without_hooks(decoder, *args, **kwargs):
        return decoder.forward(*args, **kwargs)

    monkeypatch.setattr(type(cases.model.model), "__call__", call_without_hooks)
    index = cases.names.index("ends after the start marker")
    assert generate(cases.model, [cases.prompts[index]], cases.limits[index]) == [cases.expected[index]]


def test_an_ordinary_model_decodes_as_stock():
    model, _ = tiny.plain_model()
    input_ids = torch.tensor([tiny.text_ids(6, 0)])
    settings = {"max_new_tokens": 8, "num_beams": 2}
    stock_generate = type(model).generate.__wrapped__
    assert torch.equal(model.generate(input_ids, **settings), stock_generate(model, input_ids, **settings))


@pytest.mark.parametrize(
    "options",
    [{"num_beams": 2}, {"prompt_lookup_num_tokens": 2}, {"generation_config": GenerationConfig(num_beams=2)}],
)
def test_inexact_modes_are_refused(options):
    model, _ = tiny.hyrea_model()
    with pytest.raises(HyReaError, match="cannot generate with"):
        generate(model, [[1, 2]], **options)


def test_continuous_batching_is_refused():
    model, _ = tiny.hyrea_model()
    with pytest.raises(HyReaError, match="continuous batching"):
        model.generate_batch([[1, 2]], GenerationConfig(max_new_tokens=2))
