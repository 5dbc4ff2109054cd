"""The real engine against the plain loop, under each way of scheduling. It runs on a GPU if there is one."""

import os
from functools import partial

import pytest
import torch

from hyrea_plugins.vllm_plugin import recorder
from tests.support import engines, reference
from tests.support.cases import text
from tests.support.engines import IS_OLD, ON_GPU, complete, greedy, submit, vllm

slow = partial(pytest.param, marks=pytest.mark.slow)
SMALL_CACHE = {"num_gpu_blocks_override": 8, "disable_log_stats": False}
SET_UPS = {
    "defaults": ({}, {}),
    "chunked prefill": ({"latents_per_span": 3, "model_type": "llama"}, {"max_num_batched_tokens": 16}),
    "preemption": ({"latents_per_span": 3}, {**SMALL_CACHE, "async_scheduling": False}),
    # Stock vLLM 0.11 cannot preempt under async scheduling.
    "async": ({"model_type": "qwen3"}, {"async_scheduling": True, **({} if IS_OLD else SMALL_CACHE)}),
    "no chunks or cache": ({}, {"enable_chunked_prefill": False, "enable_prefix_caching": False}),
    "tensor parallel": ({"num_key_value_heads": 2, "latents_per_span": 3}, {"tensor_parallel_size": 2}),
    "compiled": ({}, {"compilation_config": {"level" if IS_OLD else "mode": 3}}),
}
QUICK = ("defaults", "chunked prefill", "preemption")


@pytest.fixture(scope="module", params=[name if name in QUICK else slow(name) for name in SET_UPS])
def engine(request, tmp_path_factory):
    if request.param == "tensor parallel" and torch.cuda.device_count() == 1:
        pytest.skip("needs two GPUs")
    model_options, options = SET_UPS[request.param]
    folder = tmp_path_factory.mktemp("model")
    cases = engines.saved_cases(folder, **model_options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recorder, "_PENDING_ROWS", 20)
        if request.param == "compiled":
            patch.setenv("TORCHDYNAMO_DISABLE", "0")
        with engines.running(folder, **options) as llm:
            yield llm, cases, request.param


def test_greedy_decoding_equals_the_plain_loop(engine):
    llm, cases, set_up = engine
    for _cache in ("cold", "warm"):
        requests = submit(llm, cases.prompts, greedy(cases))
        cases.check([list(request.outputs[0].token_ids) for request in requests])
    if "num_gpu_blocks_override" in SET_UPS[set_up][1]:
        assert any(metric.value for metric in llm.get_metrics() if metric.name == "vllm:num_preemptions")
    else:
        assert any(request.num_cached_tokens for request in requests) == (set_up != "no chunks or cache")
    if set_up == "compiled" and not ON_GPU:
        assert any(
            "torch_compile_cache" in folder for folder, _, files in os.walk(os.environ["VLLM_CACHE_ROOT"]) if files
        )


def test_sampled_log_probs_equal_the_plain_loop(engine):
    llm, cases, _ = engine
    prompt, gaps = cases.prompts[3], {True: [], False: []}
    for output in submit(llm, [prompt], vllm.SamplingParams(n=4, seed=0, max_tokens=20, logprobs=0))[0].outputs:
        for feedback, found in gaps.items():
            found.append(
                engines.log_probs(output) - reference.log_probs(cases.model, prompt, output.token_ids, feedback)
            )
    assert torch.cat(gaps[True]).abs().max() < 1e-4 < 1e-2 < torch.cat(gaps[False]).abs().max()


def test_each_responses_latents_come_back(engine):
    llm, cases, _ = engine
    names, latent_id = cases.names, cases.spec.latent_id
    settings = [
        vllm.SamplingParams(temperature=0, max_tokens=limit, extra_args=recorder.request_tag(name))
        for name, limit in zip(names, cases.limits, strict=True)
    ]
    complete(llm, cases.prompts[7:8], settings[7:8])
    assert llm.collective_rpc(recorder.TAKE_LATENTS, args=(names,))[0] == [([], b"")] * len(names)  # nobody asked yet

    llm.collective_rpc(recorder.START_RECORDING)
    responses = complete(llm, cases.prompts, settings)
    recordings = llm.collective_rpc(recorder.TAKE_LATENTS, args=(names,))[0]
    cases.check(responses)
    for prompt, response, recording in zip(cases.prompts, responses, recordings, strict=True):
        ids = [*prompt, *response]
        before = [at - 1 for at in range(len(prompt), len(ids)) if ids[at] == latent_id]
        vectors = recorder.unpack_latents(recording, len(prompt), response, latent_id, llm.llm_engine.model_config)
        torch.testing.assert_close(vectors, reference.hidden_states(cases.model, ids)[before], atol=1e-3, rtol=0)
    assert llm.collective_rpc(recorder.TAKE_LATENTS, args=(names,))[0] == [([], b"")] * len(names)


def run_to_the_end(core, after_step=lambda step: None):
    """Each finished request's tokens, and the step in which it finished."""
    finished, step = {}, 0
    while core.has_unfinished_requests():
        step += 1
        finished.update(
            {each.request_id: (list(each.outputs[0].token_ids), step) for each in core.step() if each.finished}
        )
        after_step(step)
    return finished


def test_aborted_requests_leave_nothing_behind(engine):
    """Requests are aborted at each place in a span, and others take their ids and their slots."""
    llm, cases, set_up = engine
    core, spec = llm.llm_engine, cases.spec
    tail = " old" if IS_OLD and set_up == "async" else ""  # stock 0.11 fails on an id that is still in flight
    doomed = (
        {"prompt_token_ids": [7, spec.start_id]},
        vllm.SamplingParams(max_tokens=60, allowed_token_ids=[spec.start_id]),
    )
    for name in cases.names:
        core.add_request(name + tail, *doomed)
    waiting = list(zip(cases.names, cases.prompts, greedy(cases), strict=True))

    def replace_one(step):
        if waiting:
            name, prompt, settings = waiting.pop()
            core.abort_request([name + tail])
            core.add_request(name, {"prompt_token_ids": prompt}, settings)

    finished = run_to_the_end(core, replace_one)
    cases.check([finished[name][0] for name in cases.names])


def test_a_prompt_of_many_spans_does_not_hold_others_up(engine):
    llm, cases, _ = engine
    core, spec = llm.llm_engine, cases.spec
    crowded = cases.tokenizer.encode(text(1, 99)) + spec.span * (75 // len(spec.span))
    settings = vllm.SamplingParams(temperature=0, max_tokens=2)
    core.add_request("crowded", {"prompt_token_ids": crowded}, settings)
    finished = run_to_the_end(
        core, lambda step: step == 2 and core.add_request("other", {"prompt_token_ids": cases.prompts[1]}, settings)
    )
    assert finished["other"] == (cases.expected[1][:2], pytest.approx(5, abs=2))
    assert finished["crowded"][0] == reference.greedy(cases.model, crowded, 2)
