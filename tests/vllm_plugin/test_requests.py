"""What one vLLM engine does with unusual requests, adapters and precisions. It runs on a GPU if there is one."""

import copy
import json
import pickle

import pytest
import torch

from hyrea_plugins.method.spec import START
from hyrea_plugins.vllm_plugin import compat, recorder
from hyrea_plugins.vllm_plugin.worker import identify_runner
from tests.support import engines, reference, tiny
from tests.support.engines import ON_GPU, complete, greedy, submit, vllm

BFLOAT16_TOLERANCE = 0.04


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    cases = engines.saved_cases(folder, latents_per_span=2, max_position_embeddings=8192)
    with engines.running(folder, max_model_len=8192, max_num_seqs=64) as llm:
        yield llm, cases


def test_spans_are_well_formed_under_any_sampling_settings(engine):
    llm, cases = engine
    start, latent, end = cases.spec.marker_ids
    variants = [
        {"temperature": 2},
        {"temperature": 2, "top_k": 3, "top_p": 0.5, "min_p": 0.2, "min_tokens": 16},
        {"repetition_penalty": 1e6, "frequency_penalty": 2, "presence_penalty": 2},
        {"logit_bias": {latent: 100, end: 100}},
        {"logit_bias": {start: 100, latent: -100, end: -100}},
        {"allowed_token_ids": [start, 5]},
        {"bad_words": ["<latent>", "<end-latent>"], "temperature": 0},
    ]
    prompt = cases.prompts[7]
    params = [vllm.SamplingParams(max_tokens=16, logprobs=0, seed=0, **variant) for variant in variants]
    for request in submit(llm, [prompt] * len(params), params):
        output = request.outputs[0]
        assert reference.log_probs(cases.model, prompt, output.token_ids).isfinite().all()
        assert engines.log_probs(output)[0] == 0


@pytest.mark.parametrize("option", ["bad_words", "logit_bias"])
def test_banning_the_start_marker_gives_explicit_decoding(engine, option):
    llm, cases = engine
    ban = {"bad_words": [START]} if option == "bad_words" else {"logit_bias": {cases.spec.start_id: -100}}
    stock = copy.deepcopy(cases.model)
    del stock.config.hyrea
    prompt = cases.prompts[2]
    output = stock.generate(torch.tensor([prompt]), max_new_tokens=22, suppress_tokens=cases.spec.marker_ids)
    explicit = output[0, len(prompt) :].tolist()
    assert complete(llm, [prompt], vllm.SamplingParams(temperature=0, max_tokens=22, **ban)) == [explicit]
    assert explicit != cases.expected[2]


def structured(max_tokens, logit_bias=None, **structure):
    structure = vllm.sampling_params.StructuredOutputsParams(**structure)
    return vllm.SamplingParams(
        temperature=0, max_tokens=max_tokens, logit_bias=logit_bias, structured_outputs=structure
    )


def test_a_grammar_bans_spans_even_where_it_allows_any_text(engine):
    llm, cases = engine
    (response,) = complete(llm, cases.prompts[1:2], structured(8, {cases.spec.start_id: 100}, regex=".{99}"))
    assert len(response) == 8
    assert not set(response) & set(cases.spec.marker_ids)


def test_a_prompts_open_span_is_closed_before_the_grammar_applies(engine):
    llm, cases = engine
    (response,) = complete(llm, cases.prompts[7:8], structured(8, regex="42"))
    assert cases.tokenizer.decode(response) == "<latent><latent><end-latent>42" + cases.tokenizer.eos_token


def test_structural_tags_ban_spans_only_inside_them(engine):
    llm, cases = engine
    structure = {"begin": "\n", "schema": {"type": "string"}, "end": "!"}
    tag = json.dumps({"type": "structural_tag", "structures": [structure], "triggers": ["\n"]})
    (newline_id,) = cases.tokenizer.encode("\n")
    outside = structured(cases.limits[1], structural_tag=tag)
    inside = structured(6, {newline_id: 1000, cases.spec.start_id: 100}, structural_tag=tag)
    free, tagged = complete(llm, [cases.prompts[1]] * 2, [outside, inside])
    assert cases.spec.start_id in free
    assert free == cases.expected[1]
    assert cases.tokenizer.decode(tagged).startswith('\n"')
    assert cases.spec.start_id not in tagged


def test_offline_beam_search_scores_its_beams_as_the_plain_loop_does(engine):
    llm, cases = engine
    prompt = cases.prompts[7]
    params = vllm.sampling_params.BeamSearchParams(beam_width=2, max_tokens=7)
    (result,) = llm.beam_search([{"prompt_token_ids": prompt}], params)
    assert len(result.sequences) == 2
    for beam in result.sequences:
        expected = reference.log_probs(cases.model, prompt, beam.tokens[len(prompt) :]).sum()
        assert beam.cum_logprob == pytest.approx(expected.item(), abs=1e-3)


def test_a_request_that_cannot_be_decoded_is_refused(engine):
    llm, cases = engine
    with pytest.raises(ValueError, match="cannot start with <latent>"):
        complete(llm, [[cases.spec.latent_id, 3]], vllm.SamplingParams())
    with pytest.raises(ValueError, match="nothing to sample"):
        complete(llm, [[3]], vllm.SamplingParams(allowed_token_ids=[cases.spec.end_id]))
    cases.check(complete(llm, cases.prompts, greedy(cases)))


def has_runner_v2(worker):
    runner_class = type(worker.model_runner).__base__  # vLLM's own, under ours
    return identify_runner(runner_class) == compat.RUNNER_V2


def container_sizes(worker):
    """The length of each list, dict and tensor that the plugin holds in a worker."""
    feedback = worker.model_runner.hyrea_state.feedback
    attributes = {**vars(feedback), **vars(feedback.recorder)}
    return {name: len(value) for name, value in attributes.items() if isinstance(value, list | dict | torch.Tensor)}


@pytest.mark.slow
def test_memory_stays_flat_and_nothing_overflows(engine):
    llm, cases = engine
    spec = cases.spec
    span_length = len(spec.span)
    # Triton's interpreter is too slow for the full sizes.
    is_interpreted = not ON_GPU and llm.collective_rpc(has_runner_v2)[0]
    num_requests = 64 if is_interpreted else 10_000
    num_spans = 30 if is_interpreted else 2000
    llm.collective_rpc(recorder.START_RECORDING)

    def record(count, prompt, **settings):
        """The last request's response, and the positions of its recorded latents."""
        names = [str(number) for number in range(count)]
        params = [vllm.SamplingParams(extra_args=recorder.request_tag(name), **settings) for name in names]
        responses = complete(llm, [prompt] * count, params)
        recordings = llm.collective_rpc(recorder.TAKE_LATENTS, args=(names,))[0]
        positions, _ = recordings[-1]
        return responses[-1], positions

    def sizes_at_rest():
        record(1, [3], max_tokens=1)
        return llm.collective_rpc(container_sizes)[0]

    before = sizes_at_rest()
    record(num_requests, cases.prompts[7], max_tokens=4)

    response, positions = record(1, [3], max_tokens=num_spans * span_length, allowed_token_ids=[spec.start_id])
    assert response == spec.span * num_spans
    assert len(positions) == num_spans * spec.latents_per_span

    response, _ = record(1, [3, *spec.span * num_spans, spec.start_id], max_tokens=span_length - 1)
    assert response == spec.span[1:]
    assert sizes_at_rest() == before


def test_bfloat16_rounding_is_told_from_missing_feedback(tmp_path):
    cases = engines.saved_cases(tmp_path)
    with engines.running(tmp_path, dtype="bfloat16") as llm:
        outputs = [request.outputs[0] for request in submit(llm, cases.prompts, greedy(cases, logprobs=0))]

    def mean_gap(feedback):
        """The mean gap in log-probability, over sampled tokens, to the plain loop in float32."""
        gaps = []
        for prompt, output in zip(cases.prompts, outputs, strict=True):
            gap = engines.log_probs(output) - reference.log_probs(cases.model, prompt, output.token_ids, feedback)
            is_sampled = cases.spec.is_sampled(torch.tensor(output.token_ids))
            gaps.append(gap[is_sampled].abs())
        return torch.cat(gaps).mean()

    rounding = mean_gap(feedback=True)
    no_feedback = mean_gap(feedback=False)
    print(f"rounding {rounding:.3f}, no feedback {no_feedback:.3f}")
    assert rounding < BFLOAT16_TOLERANCE < no_feedback


def save_random_adapter(model, folder):
    """Saves a LoRA adapter of rank 8, and returns a copy of the model with that adapter merged in."""
    from safetensors.torch import save_file

    merged = copy.deepcopy(model)
    tensors = {}
    for name, module in merged.named_modules():
        if name.endswith(("q_proj", "up_proj")):
            lora_a = 0.1 * torch.randn(8, module.in_features)
            lora_b = 0.1 * torch.randn(module.out_features, 8)
            module.weight.data += lora_b @ lora_a
            tensors[f"base_model.model.{name}.lora_A.weight"] = lora_a
            tensors[f"base_model.model.{name}.lora_B.weight"] = lora_b
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text('{"r": 8, "lora_alpha": 8, "target_modules": ["q_proj", "up_proj"]}')
    return merged


@pytest.mark.slow
@pytest.mark.skipif(ON_GPU, reason="vLLM's LoRA kernels for a GPU have no float32")
def test_requests_with_and_without_an_adapter_share_a_batch(tmp_path):
    from vllm.lora.request import LoRARequest

    cases = engines.saved_cases(tmp_path / "base")
    merged = save_random_adapter(cases.model, tmp_path / "adapter")
    expected = cases.decode(merged)
    count = len(cases.names)
    adapters = [LoRARequest("adapter", 1, str(tmp_path / "adapter"))] * count + [None] * count
    # With max_loras=1, vLLM's CPU kernels would apply the adapter to the requests that have none too.
    with engines.running(tmp_path / "base", enable_lora=True, max_lora_rank=8, max_loras=2, max_num_seqs=32) as llm:
        responses = complete(llm, cases.prompts * 2, greedy(cases) * 2, lora_request=adapters)
    cases.check(responses[count:])
    assert responses[:count] == expected
    assert expected != cases.expected


@pytest.mark.slow
def test_sleep_and_a_reload_of_the_weights(tmp_path):
    cases = engines.saved_cases(tmp_path)
    cases.model.model.norm.weight.data[1:] *= 1.3
    weights = pickle.dumps(cases.model.state_dict())
    with engines.running(tmp_path, enable_sleep_mode=True) as llm:
        cases.check(complete(llm, cases.prompts, greedy(cases)))
        llm.sleep(level=2)
        llm.wake_up()
        llm.apply_model(lambda model: bool(model.load_weights(pickle.loads(weights).items())))
        responses = complete(llm, cases.prompts, greedy(cases))
    assert responses == cases.decode()
    assert responses != cases.expected


def start_up_as_on_a_gpu(worker):
    """Profiling and warm-up, which a CPU engine skips.

    Returns a list that gets, for each call of the model from then on, its token ids and the address of its embeddings.
    """
    runner = worker.model_runner
    calls = []

    def note(model, args, kwargs):
        calls.append((kwargs["input_ids"], kwargs["inputs_embeds"].data_ptr()))

    runner.get_model().register_forward_pre_hook(note, with_kwargs=True)
    runner.profile_run()
    if has_runner_v2(worker):
        from vllm.v1.worker.gpu.warmup import warmup_kernels

        warmup_kernels(runner, worker.execute_model, worker.sample_tokens)
        note(None, (), runner.model_state.prepare_dummy_inputs(1, 1))  # what graph capture passes
    return calls


@pytest.mark.slow
@pytest.mark.skipif(ON_GPU, reason="a GPU engine does all this by itself")
def test_dummy_runs_do_no_harm_and_see_the_buffer_of_real_steps(tmp_path):
    cases = engines.saved_cases(tmp_path)
    with engines.running(tmp_path, max_num_seqs=4, max_num_batched_tokens=96) as llm:
        calls = llm.collective_rpc(start_up_as_on_a_gpu)[0]
        dummy_calls = len(calls)
        cases.check(complete(llm, cases.prompts, greedy(cases)))
    assert 0 < dummy_calls < len(calls)
    _, buffer_address = calls[0]
    assert set(calls) == {(None, buffer_address)}


def test_an_ordinary_model_is_left_alone(plain_checkpoint):
    prompt = tiny.text_ids(9, 0)
    model, _ = tiny.plain_model()
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=8)[0, len(prompt) :].tolist()
    with engines.running(plain_checkpoint) as llm:
        assert complete(llm, [prompt], vllm.SamplingParams(temperature=0, max_tokens=8)) == [expected]
        assert llm.collective_rpc(lambda worker: hasattr(worker.model_runner, "hyrea_state")) == [False]
