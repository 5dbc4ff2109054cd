"""Speculative decoding with n-gram drafts. `test_decoding.py` also runs it, with aborts and log-probabilities."""

import json
import math

import pytest
import torch

from hyrea_plugins.vllm_plugin import recorder
from tests.support import engines, reference
from tests.support.engines import complete, greedy, submit, vllm

pytestmark = engines.needs_ngram_drafts


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    cases = engines.saved_cases(folder, latents_per_span=2)
    options = {"speculative_config": engines.NGRAM_DRAFTS, "num_gpu_blocks_override": 8, "disable_log_stats": False}
    with pytest.MonkeyPatch.context() as patch:
        if engines.IS_VLLM_0_11:  # whose engine uses drafts only in a process of its own
            patch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "1")
        with engines.running(folder, **options) as llm:
            yield llm, cases


def draft_counts(llm):
    """How many draft tokens the engine has verified so far, and how many it has accepted."""
    counts = {metric.name: metric for metric in llm.get_metrics()}
    names = ["vllm:spec_decode_num_draft_tokens", "vllm:spec_decode_num_accepted_tokens"]
    return torch.tensor([counts[name].value for name in names])


def test_greedy_decoding_and_its_latents_equal_the_plain_loop(engine):
    llm, cases = engine
    latent_id = cases.spec.latent_id
    params = greedy(cases)
    for name, settings in zip(cases.names, params, strict=True):
        settings.extra_args = recorder.request_tag(name)
    llm.collective_rpc(recorder.START_RECORDING)
    before = draft_counts(llm)
    responses = complete(llm, cases.prompts, params)
    cases.check(responses)

    drafted, accepted = draft_counts(llm) - before
    num_ends = sum(response[1:].count(cases.spec.end_id) for response in responses)
    assert num_ends < accepted < drafted  # some text was accepted too, and some was rejected
    assert any(metric.value for metric in llm.get_metrics() if metric.name == "vllm:num_preemptions")

    recordings = llm.collective_rpc(recorder.TAKE_LATENTS, args=(cases.names,))[0]
    for prompt, response, recording in zip(cases.prompts, responses, recordings, strict=True):
        before_latents = [len(prompt) + index - 1 for index, token in enumerate(response) if token == latent_id]
        expected = reference.hidden_states(cases.model, prompt + response)[before_latents]
        vectors = recorder.unpack_latents(recording, len(prompt), response, latent_id, llm.llm_engine.model_config)
        torch.testing.assert_close(vectors, expected, atol=1e-3, rtol=0)


def test_the_end_marker_takes_no_step_of_its_own(engine):
    """The span is the first in its text, so no n-gram proposes its end."""
    llm, cases = engine
    before = draft_counts(llm)
    (response,) = complete(llm, cases.prompts[7:8], vllm.SamplingParams(temperature=0, max_tokens=4))
    _, accepted = draft_counts(llm) - before
    assert response == cases.expected[7][:4]
    assert accepted >= 1


def test_bans_hold_and_do_not_displace_forced_tokens(engine):
    llm, cases = engine
    spec = cases.spec
    prompt = cases.prompts[5]  # its spans make drafts of more spans
    variants = [
        {"bad_words": ["<start-latent>"]},
        {"bad_words": ["<latent>", "<end-latent>"]},
        {"repetition_penalty": 1e6},
    ]
    params = [vllm.SamplingParams(temperature=0, max_tokens=12, **variant) for variant in variants]
    no_spans, no_effect, penalised = complete(llm, [prompt] * len(params), params)
    # Alone, since runner V1 copies one request's allowed_token_ids to another when it reorders its batch.
    only_start = vllm.SamplingParams(temperature=0, max_tokens=12, allowed_token_ids=[spec.start_id])
    (only_spans,) = complete(llm, [prompt], only_start)
    assert no_spans == reference.greedy(cases.model, prompt, 12, banned=[spec.start_id])
    assert no_effect == cases.expected[5][:12]
    assert only_spans == spec.span * 3
    assert reference.log_probs(cases.model, prompt, penalised).isfinite().all()


def test_structured_output_with_drafts(engine):
    llm, cases = engine
    structure = {"begin": "\n", "schema": {"type": "string"}, "end": "!"}
    tag = json.dumps({"type": "structural_tag", "structures": [structure], "triggers": ["\n"]})
    structures = [{"structural_tag": tag}, {"regex": "1212121"}]
    params = [
        vllm.SamplingParams(temperature=0, structured_outputs=vllm.sampling_params.StructuredOutputsParams(**structure))
        for structure in structures
    ]
    free, constrained = complete(llm, [cases.prompts[5], cases.prompts[7]], params)
    assert free == cases.expected[5][:16]
    assert cases.tokenizer.decode(constrained, skip_special_tokens=True) == "1212121"


@pytest.mark.slow
def test_a_drafted_token_is_sampled_as_often_as_without_a_draft(engine):
    llm, cases = engine
    span = cases.spec.span
    num_samples = 128

    def chance(token):
        """The prompt's last span lacks its end, and the token follows its first span, so the token is drafted next."""
        prompt = [3, *span, token, *span[:-1]]
        return reference.log_probs(cases.model, prompt, [span[-1], token])[1].exp().item()

    after_spans = reference.hidden_states(cases.model, [3, *span, 3, *span])[-1]
    likely_tokens = reference.free_log_probs(cases.model, after_spans)[: cases.spec.start_id].topk(8).indices
    drafted_token = max(likely_tokens.tolist(), key=chance)
    expected = chance(drafted_token)
    prompt = [3, *span, drafted_token, *span[:-1]]
    before = draft_counts(llm)
    (request,) = submit(llm, [prompt], vllm.SamplingParams(n=num_samples, seed=0, max_tokens=4))
    drafted, _ = draft_counts(llm) - before
    share = sum(output.token_ids[1] == drafted_token for output in request.outputs) / num_samples
    tolerance = 3 * math.sqrt(expected * (1 - expected) / num_samples)
    print(f"sampled {share:.3f}, expected {expected:.3f}")
    assert drafted >= num_samples // 2  # a preempted request loses its draft
    assert tolerance < expected < 1 - tolerance  # so accepting every draft fails, and so does accepting none
    assert share == pytest.approx(expected, abs=tolerance)
    for output in request.outputs[:16]:
        assert reference.log_probs(cases.model, prompt, output.token_ids).isfinite().all()
