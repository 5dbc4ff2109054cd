import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import AutoModelForCausalLM, GenerationConfig, TextIteratorStreamer, pipeline

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import find_spec
from tests.support import cases as table
from tests.support import reference, tiny

TOKENS = 24


def generate(model, prompts, max_new_tokens=TOKENS, **options):
    width, pad, end = max(map(len, prompts)), model.config.pad_token_id, model.config.eos_token_id
    ids = torch.tensor([[pad] * (width - len(prompt)) + prompt for prompt in prompts])
    rows = model.generate(ids, attention_mask=(ids != pad).long(), max_new_tokens=max_new_tokens, **options)
    return [row[: row.index(end) + 1] if end in row else row for row in rows[:, width:].tolist()]


@pytest.fixture(
    scope="module", params=[{}, {"latents_per_span": 3, "model_type": "llama"}, {"model_type": "qwen3"}], ids=str
)
def cases(request):
    return table.Cases(*table.make_model(**request.param))


@pytest.mark.parametrize("use_cache", [True, False])
def test_a_left_padded_batch(cases, use_cache):
    responses = generate(cases.model, cases.prompts, use_cache=use_cache)
    cases.check([response[:limit] for response, limit in zip(responses, cases.limits, strict=True)])


def test_several_threads_stream_from_one_model(cases):
    streamers = [TextIteratorStreamer(cases.tokenizer, skip_prompt=True, timeout=120) for _ in cases.names]

    def run(prompt, limit, streamer):
        return generate(cases.model, [prompt], limit, streamer=streamer)[0]

    with ThreadPoolExecutor(4) as threads:
        responses = threads.map(run, cases.prompts, cases.limits, streamers)
        cases.check_text(["".join(streamer) for streamer in streamers])
        cases.check(list(responses))


def test_the_pipeline(cases, tmp_path):
    pipe = pipeline("text-generation", tiny.save(tmp_path, cases.model, cases.tokenizer), device="cpu")
    pairs = zip(cases.texts, cases.limits, strict=True)
    outputs = [pipe(text, max_new_tokens=limit, do_sample=False, return_tensors=True)[0] for text, limit in pairs]
    cases.check(
        [each["generated_token_ids"][len(prompt) :] for each, prompt in zip(outputs, cases.prompts, strict=True)]
    )


@pytest.mark.parametrize("option", ["suppress_tokens", "bad_words_ids"])
def test_banning_the_start_marker_gives_explicit_decoding(cases, option):
    stock, start = copy.deepcopy(cases.model), cases.spec.start_id
    del stock.config.hyrea
    explicit = generate(cases.model, cases.prompts[:3], **{option: [start if option == "suppress_tokens" else [start]]})
    assert explicit == generate(stock, cases.prompts[:3], suppress_tokens=cases.spec.marker_ids)
    assert explicit != generate(cases.model, cases.prompts[:3])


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
    monkeypatch.setattr(
        type(cases.model.model), "__call__", lambda self, *args, **kwargs: self.forward(*args, **kwargs)
    )
    assert generate(cases.model, cases.prompts[7:8], cases.limits[7]) == cases.expected[7:8]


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
