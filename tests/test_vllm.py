"""The real engine against the plain loop. It runs on a GPU if there is one."""

import contextlib
import gc

import pytest
import reference
import tiny
import torch

from hyrea_plugins.spec import find_spec
from hyrea_plugins.vllm_plugin import recorder

vllm = pytest.importorskip("vllm")
TOKENS = 24
SET_UPS = {
    "defaults": ({}, {}),
    "chunked prefill": ({"latents_per_span": 3, "model_type": "llama"}, {"max_num_batched_tokens": 8}),
    "preemption": ({"latents_per_span": 2}, {"num_gpu_blocks_override": 8, "async_scheduling": False}),
}


def start(folder, **options):
    options = {"dtype": "float32", "max_model_len": 96, "max_num_seqs": 8, "gpu_memory_utilization": 0.1, **options}
    return vllm.LLM(str(folder), block_size=16, disable_log_stats=False, **options)


@contextlib.contextmanager
def running(folder, **options):
    llm = start(folder, **options)
    yield llm
    llm.llm_engine.engine_core.shutdown()
    del llm
    gc.collect()


def complete(llm, prompts, settings):
    requests = llm.generate([{"prompt_token_ids": prompt} for prompt in prompts], settings, use_tqdm=False)
    return [output for request in requests for output in request.outputs]


@pytest.fixture(scope="module", params=SET_UPS)
def engine(request, tmp_path_factory):
    model_options, engine_options = SET_UPS[request.param]
    model, tokenizer = tiny.hyrea_model(banned_bias=3.0, **model_options)
    with running(tiny.save(tmp_path_factory.mktemp("model"), model, tokenizer), **engine_options) as llm:
        yield llm, model, find_spec(model.config), request.param


def test_greedy_decoding_equals_the_plain_loop(engine):
    llm, model, spec, set_up = engine
    prompts = reference.prompts(spec)
    expected = [reference.greedy(model, prompt, TOKENS) for prompt in prompts]
    settings = vllm.SamplingParams(temperature=0, max_tokens=TOKENS)
    for _cache in ("cold", "warm"):
        requests = llm.generate([{"prompt_token_ids": prompt} for prompt in prompts], settings, use_tqdm=False)
        assert [list(request.outputs[0].token_ids) for request in requests] == expected
    if set_up == "preemption":
        assert any(metric.value for metric in llm.get_metrics() if metric.name == "vllm:num_preemptions")
    else:
        assert any(request.num_cached_tokens for request in requests)
    assert [reference.greedy(model, prompt, TOKENS, feedback=False) for prompt in prompts] != expected


def test_sampled_log_probs_equal_the_plain_loop(engine):
    llm, model, spec, _ = engine
    prompt = reference.prompts(spec)[3]
    control_gap = 0
    for output in complete(llm, [prompt], vllm.SamplingParams(n=4, seed=0, max_tokens=TOKENS, logprobs=0)):
        actual = torch.tensor(
            [entry[token].logprob for token, entry in zip(output.token_ids, output.logprobs, strict=True)]
        )
        assert (actual - reference.log_probs(model, prompt, output.token_ids)).abs().max() < 1e-4
        control_gap = max(
            control_gap, (actual - reference.log_probs(model, prompt, output.token_ids, False)).abs().max()
        )
    assert control_gap > 1e-2


def test_spans_are_forced_against_the_sampling_settings(engine):
    llm, _, spec, _ = engine
    settings = vllm.SamplingParams(max_tokens=2 * len(spec.span), allowed_token_ids=[spec.start_id])
    assert list(complete(llm, [[1, 2]], settings)[0].token_ids) == spec.span * 2


def test_each_responses_latents_come_back(engine):
    llm, model, spec, _ = engine
    prompts = reference.prompts(spec)
    names = [f"request {index}" for index in range(len(prompts))]
    # These lengths end responses at each place inside a span.
    settings = [
        vllm.SamplingParams(temperature=0, max_tokens=TOKENS - index, extra_args=recorder.tag(name))
        for index, name in enumerate(names)
    ]
    complete(llm, prompts, settings)
    assert llm.collective_rpc(recorder.TAKE, args=(names,))[0] == [([], b"")] * len(names)  # nobody asked yet

    llm.collective_rpc(recorder.START)
    outputs = complete(llm, prompts, settings)
    recordings = llm.collective_rpc(recorder.TAKE, args=(names,))[0]
    assert sum(len(positions) for positions, _ in recordings) >= len(prompts)
    for prompt, output, recording in zip(prompts, outputs, recordings, strict=True):
        ids = [*prompt, *output.token_ids]
        before = [at - 1 for at in range(len(prompt), len(ids)) if ids[at] == spec.latent_id]
        vectors = recorder.unpack(recording, len(prompt), output.token_ids, spec.latent_id, llm.llm_engine.model_config)
        torch.testing.assert_close(vectors, reference.hidden_states(model, ids)[before], atol=1e-4, rtol=0)
    assert llm.collective_rpc(recorder.TAKE, args=(names,))[0] == [([], b"")] * len(names)


def test_a_leading_latent_is_refused(engine):
    llm, _, spec, _ = engine
    with pytest.raises(ValueError, match="cannot start with <latent>"):
        complete(llm, [[spec.latent_id, 3]], vllm.SamplingParams())


def test_a_missing_vector_is_an_error():
    with pytest.raises(ValueError, match=r"no vector .* \[1\]"):
        recorder.unpack(([], b""), 3, [7, 8, 9], 8, None)


def test_an_ordinary_model_is_left_alone(plain_checkpoint):
    prompt = tiny.text_ids(9, 0)
    expected = tiny.plain_model()[0].generate(torch.tensor([prompt]), max_new_tokens=8)[0, 9:].tolist()
    with running(plain_checkpoint) as llm:
        assert list(complete(llm, [prompt], vllm.SamplingParams(temperature=0, max_tokens=8))[0].token_ids) == expected
        assert llm.collective_rpc(lambda worker: hasattr(worker.model_runner, "hyrea")) == [False]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"speculative_config": {"method": "ngram", "num_speculative_tokens": 2}}, "speculative decoding"),
        ({"enable_prompt_embeds": True}, "prompt embeddings"),
    ],
)
def test_inexact_features_are_refused(checkpoint, options, cause):
    with pytest.raises(ValueError, match=cause):
        start(checkpoint, **options)


def test_an_unknown_version_is_refused(checkpoint, monkeypatch):
    monkeypatch.setattr("hyrea_plugins.versions.version", lambda _: "0.99.0")
    with pytest.raises(ValueError, match=r"0\.99\.0 is installed"):
        start(checkpoint)
