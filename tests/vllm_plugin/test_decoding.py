"""The real engine against the plain loop, under each way of scheduling. It runs on a GPU if there is one."""

import os
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

from hyrea_plugins.vllm_plugin import recorder
from tests.support import engines, reference
from tests.support.cases import text
from tests.support.engines import IS_VLLM_0_11, ON_GPU, complete, greedy, submit, vllm


class SetUp(NamedTuple):
    model_options: dict
    engine_options: dict


class Finished(NamedTuple):
    token_ids: list
    step: int


SMALL_CACHE = {"num_gpu_blocks_override": 8, "disable_log_stats": False}
# Stock vLLM 0.11 cannot preempt under async scheduling.
ASYNC_CACHE = {} if IS_VLLM_0_11 else SMALL_CACHE
COMPILE = {"level": 3} if IS_VLLM_0_11 else {"mode": 3}
SET_UPS = {
    "defaults": SetUp({}, {}),
    "chunked prefill": SetUp({"latents_per_span": 3, "model_type": "llama"}, {"max_num_batched_tokens": 16}),
    "preemption": SetUp({"latents_per_span": 3}, {**SMALL_CACHE, "async_scheduling": False}),
    "async": SetUp({"model_type": "qwen3"}, {**ASYNC_CACHE, "async_scheduling": True}),
    "no chunks or cache": SetUp({}, {"enable_chunked_prefill": False, "enable_prefix_caching": False}),
    "tensor parallel": SetUp({"num_key_value_heads": 2, "latents_per_span": 3}, {"tensor_parallel_size": 2}),
    "speculation": SetUp({}, {**SMALL_CACHE, "speculative_config": engines.NGRAM_DRAFTS}),
    "compiled": SetUp({}, {"compilation_config": COMPILE}),
}
QUICK = ("defaults", "chunked prefill", "preemption")


def marked(name):
    marks = [] if name in QUICK else [pytest.mark.slow]
    if name == "speculation":
        marks.append(engines.needs_ngram_drafts)
        marks.append(pytest.mark.skipif(IS_VLLM_0_11, reason="an engine in this process gets no drafts"))
    return pytest.param(name, marks=marks)


@pytest.fixture(scope="module", params=[marked(name) for name in SET_UPS])
def engine(request, tmp_path_factory):
    if request.param == "tensor parallel" and torch.cuda.device_count() == 1:
        pytest.skip("needs two GPUs")
    model_options, engine_options = SET_UPS[request.param]
    folder = tmp_path_factory.mktemp("model")
    cases = engines.saved_cases(folder, **model_options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recorder, "_PENDING_ROWS", 20)
        if request.param == "compiled":
            patch.setenv("TORCHDYNAMO_DISABLE", "0")
        with engines.running(folder, **engine_options) as llm:
            yield llm, cases, request.param


def test_greedy_decoding_equals_the_plain_loop(engine):
    llm, cases, set_up = engine
    for _cache in ("cold", "warm"):
        requests = submit(llm, cases.prompts, greedy(cases))
        cases.check([list(request.outputs[0].token_ids) for request in requests])
    if "num_gpu_blocks_override" in SET_UPS[set_up].engine_options:
        assert any(metric.value for metric in llm.get_metrics() if metric.name == "vllm:num_preemptions")
    else:
        assert any(request.num_cached_tokens for request in requests) == (set_up != "no chunks or cache")
    if set_up == "compiled" and not ON_GPU:
        compile_cache = Path(os.environ["VLLM_CACHE_ROOT"], "torch_compile_cache")
        assert any(path.is_file() for path in compile_cache.rglob("*"))


def test_sampled_log_probs_equal_the_plain_loop(engine):
    llm, cases, _ = engine
    prompt = cases.prompts[3]
    (request,) = submit(llm, [prompt], vllm.SamplingParams(n=4, seed=0, max_tokens=20, logprobs=0))

    def largest_gap(feedback):
        gaps = [
            engines.log_probs(output) - reference.log_probs(cases.model, prompt, output.token_ids, feedback)
            for output in request.outputs
        ]
        return torch.cat(gaps).abs().max()

    assert largest_gap(feedback=True) < 1e-4
    assert largest_gap(feedback=False) > 1e-2


def test_prompts_are_scored_by_the_decoding_rule(engine):
    llm, cases, _ = engine
    prompts = [cases.prompts[4], cases.prompts[5], cases.prompts[1] + cases.expected[1]]
    requests = submit(llm, prompts, vllm.SamplingParams(max_tokens=1, prompt_logprobs=1))
    for prompt, request in zip(prompts, requests, strict=True):
        scored = [candidates[token] for token, candidates in zip(prompt[1:], request.prompt_logprobs[1:], strict=True)]
        expected = reference.log_probs(cases.model, prompt[:1], prompt[1:])
        torch.testing.assert_close(torch.tensor([token.logprob for token in scored]), expected, atol=1e-3, rtol=0)
        forced = [score for token, score in zip(prompt[1:], scored, strict=True) if not cases.spec.is_sampled(token)]
        assert {(score.logprob, score.rank) for score in forced} == {(0, 1)}


def test_each_responses_latents_come_back(engine):
    llm, cases, _ = engine
    latent_id = cases.spec.latent_id
    params = [
        vllm.SamplingParams(temperature=0, max_tokens=limit, extra_args=recorder.request_tag(name))
        for name, limit in zip(cases.names, cases.limits, strict=True)
    ]
    nothing = [([], b"")] * len(cases.names)

    def take_latents():
        return llm.collective_rpc(recorder.TAKE_LATENTS, args=(cases.names,))[0]

    complete(llm, cases.prompts[7:8], params[7:8])
    assert take_latents() == nothing  # recording has not been started

    llm.collective_rpc(recorder.START_RECORDING)
    responses = complete(llm, cases.prompts, params)
    recordings = take_latents()
    cases.check(responses)
    for prompt, response, recording in zip(cases.prompts, responses, recordings, strict=True):
        ids = [*prompt, *response]
        before_latents = [position - 1 for position in range(len(prompt), len(ids)) if ids[position] == latent_id]
        expected = reference.hidden_states(cases.model, ids)[before_latents]
        vectors = recorder.unpack_latents(recording, len(prompt), response, latent_id, llm.llm_engine.model_config)
        torch.testing.assert_close(vectors, expected, atol=1e-3, rtol=0)
    assert take_latents() == nothing


def run_to_the_end(llm_engine, after_step):
    """Steps the engine until it is idle, and returns how each request finished."""
    finished = {}
    step = 0
    while llm_engine.has_unfinished_requests():
        step += 1
        for request in llm_engine.step():
            if request.finished:
                finished[request.request_id] = Finished(list(request.outputs[0].token_ids), step)
        after_step(step)
    return finished


def test_aborted_requests_leave_nothing_behind(engine):
    """Requests are aborted at each place in a span, and others take their ids and their slots."""
    llm, cases, set_up = engine
    llm_engine = llm.llm_engine
    start_id = cases.spec.start_id
    # Stock vLLM 0.11 fails on an id that is still in flight.
    suffix = " old" if IS_VLLM_0_11 and set_up == "async" else ""
    only_spans = vllm.SamplingParams(max_tokens=60, allowed_token_ids=[start_id])
    for name in cases.names:
        llm_engine.add_request(name + suffix, {"prompt_token_ids": [7, start_id]}, only_spans)
    waiting = list(zip(cases.names, cases.prompts, greedy(cases), strict=True))

    def replace_one(step):
        if waiting:
            name, prompt, params = waiting.pop()
            llm_engine.abort_request([name + suffix])
            llm_engine.add_request(name, {"prompt_token_ids": prompt}, params)

    finished = run_to_the_end(llm_engine, replace_one)
    cases.check([finished[name].token_ids for name in cases.names])


def test_a_prompt_of_many_spans_does_not_hold_others_up(engine):
    llm, cases, _ = engine
    llm_engine = llm.llm_engine
    span = cases.spec.span
    crowded = cases.tokenizer.encode(text(1, 99)) + span * (75 // len(span))
    params = vllm.SamplingParams(temperature=0, max_tokens=2)
    llm_engine.add_request("crowded", {"prompt_token_ids": crowded}, params)

    def add_another(step):
        if step == 2:
            llm_engine.add_request("other", {"prompt_token_ids": cases.prompts[1]}, params)

    finished = run_to_the_end(llm_engine, add_another)
    assert finished["other"].token_ids == cases.expected[1][:2]
    assert finished["other"].step == pytest.approx(5, abs=2)
    assert finished["crowded"].token_ids == reference.greedy(cases.model, crowded, 2)
