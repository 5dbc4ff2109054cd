"""`hyrea eval` and `hyrea inspect` against the reference loop, on both engines."""

import json
from typing import NamedTuple

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from hyrea_plugins.evaluation.model import RECIPES_SYSTEM_MESSAGE
from hyrea_plugins.method.spec import find_spec
from hyrea_plugins.reward.grader import is_correct
from tests.support import cases, reference, tiny
from tests.support.evaluating import (
    ENGINES,
    MAX_TOKENS,
    QUESTIONS,
    SMALL_OPTIONS,
    evaluate,
    gold_of,
    hyrea,
    needs_vllm,
    responses,
)

MODES = ["hybrid", "explicit", "zeros", "placeholder"]
TRACED_TOKENS = 48  # a trace's probabilities are over this many of the likeliest tokens


class SavedModel(NamedTuple):
    folder: str
    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    prompts: list[list[int]]  # of QUESTIONS


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A HyRea model with saved sampling settings, which evaluation must ignore."""
    model, tokenizer = tiny.hyrea_model(latents_per_span=2, ascii_only=True)
    model.generation_config.update(do_sample=True, temperature=0.7, top_k=3, repetition_penalty=3.0)
    folder = tiny.save(tmp_path_factory.mktemp("model"), model, tokenizer)
    as_chat = cases.chat(tokenizer)
    prompts = [tokenizer.encode(as_chat(question)) for question in QUESTIONS]
    return SavedModel(folder, model, tokenizer, prompts)


@pytest.fixture(scope="module", params=ENGINES)
def runs_by_mode(request, saved, tmp_path_factory):
    mode_options = [f"--mode={mode}" for mode in MODES]
    runs = evaluate(tmp_path_factory.mktemp("eval"), saved.folder, *mode_options, engine=request.param)
    return dict(zip(MODES, runs, strict=True))


def response_text(tokenizer, token_ids):
    return tokenizer.decode(token_ids).removesuffix(tokenizer.eos_token)


def test_each_mode_decodes_as_the_reference(runs_by_mode, saved):
    _, model, tokenizer, prompts = saved
    spec = find_spec(model.config)
    reference_options = {
        "hybrid": {},
        "explicit": {"banned": [spec.start_id]},
        "zeros": {"feedback": "zeros"},
        "placeholder": {"feedback": False},
    }
    for mode, run in runs_by_mode.items():
        expected = [reference.greedy(model, prompt, MAX_TOKENS, **reference_options[mode]) for prompt in prompts]
        assert responses(run) == [response_text(tokenizer, token_ids) for token_ids in expected]
        for row, token_ids in enumerate(expected, start=1):
            result = run.results[row]
            assert result.tokens == len(token_ids)
            assert result.switches == spec.count_switches(token_ids)
            assert result.cut_off == (token_ids[-1] != tokenizer.eos_token_id)
            assert result.final_text == tokenizer.decode(token_ids, skip_special_tokens=True)
            assert result.correct == is_correct(result.final_text, gold_of(row))
    assert len({tuple(responses(run)) for run in runs_by_mode.values()}) == len(MODES)


@torch.no_grad()
def test_traces_show_the_entropy_and_what_the_lm_head_reads_from_each_latent(runs_by_mode, saved):
    _, model, tokenizer, prompts = saved
    spec = find_spec(model.config)
    readout_count = 0
    for row, prompt in enumerate(prompts, start=1):
        result = runs_by_mode["hybrid"].results[row]
        token_ids = reference.greedy(model, prompt, MAX_TOKENS)
        hidden_states = reference.hidden_states(model, prompt + token_ids)[len(prompt) - 1 : -1]
        top = reference.free_log_probs(model, hidden_states).topk(TRACED_TOKENS)
        entropies = torch.distributions.Categorical(logits=top.values).entropy()
        entropies[torch.tensor(token_ids) == spec.end_id] = 0

        assert [position["entropy"] for position in result.trace] == pytest.approx(entropies.tolist(), abs=5e-3)
        assert "".join(position["text"] for position in result.trace) == result.response
        for position, token_id, likeliest_ids in zip(result.trace, token_ids, top.indices, strict=True):
            assert bool(position["readout"]) == (token_id == spec.latent_id)
            if position["readout"]:
                readout_count += 1
                likeliest_text, _ = position["readout"][0]
                assert likeliest_text == tokenizer.decode(likeliest_ids[0])
    assert readout_count > 8


def test_the_summary_names_the_model_prompt_settings_and_versions(runs_by_mode, saved):
    run = runs_by_mode["zeros"]
    summary = json.loads((run.folder / "summary.json").read_text())
    assert summary["format_version"] == 2
    assert summary["model"]["name"] == saved.folder
    assert summary["prompt"] == cases.chat(saved.tokenizer)("{question}")
    assert summary["settings"]["mode"] == "zeros"
    assert summary["settings"]["temperature"] == 0
    assert {"torch", summary["settings"]["engine"]} <= set(summary["versions"])
    assert summary["metrics"]["tokens"] == sum(result.tokens for result in run.results.values()) / len(QUESTIONS)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_plain_model_is_asked_for_a_box_and_gets_one_row(plain_checkpoint, saved, tmp_path, engine, capfd):
    models = [f"Plain={plain_checkpoint}", f"Ours={saved.folder}"]
    plain_run, *_ = evaluate(tmp_path, *models, "-m", "hybrid", "-m", "zeros", "--limit", 2, engine=engine)
    _, _, table = capfd.readouterr().out.partition("own.jsonl, 2 problems\n")
    first_column = [line.split("  ")[0] for line in table.splitlines()]
    assert first_column[:5] == ["Method", "Plain", "Ours", "Ours (zeros)", ""]

    model = AutoModelForCausalLM.from_pretrained(plain_checkpoint)
    tokenizer = AutoTokenizer.from_pretrained(plain_checkpoint)
    chat = [{"role": "system", "content": RECIPES_SYSTEM_MESSAGE}, {"role": "user", "content": QUESTIONS[0]}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True, return_tensors="pt")
    prompt_length = inputs["input_ids"].shape[1]
    expected = model.generate(**inputs, max_new_tokens=MAX_TOKENS)[0, prompt_length:]
    assert responses(plain_run)[0] == response_text(tokenizer, expected)


@pytest.mark.slow
@needs_vllm
def test_tensor_parallelism(saved, tmp_path):
    (run,) = evaluate(tmp_path, saved.folder, "--tensor-parallel-size", 2, "-m", "zeros", engine="vllm")
    expected = [reference.greedy(saved.model, prompt, MAX_TOKENS, feedback="zeros") for prompt in saved.prompts]
    assert responses(run) == [response_text(saved.tokenizer, token_ids) for token_ids in expected]


def test_a_response_ends_where_the_models_context_does(tmp_path, capsys):
    folder = tiny.save(tmp_path / "short", *cases.make_model(max_position_embeddings=64))
    (run,) = evaluate(tmp_path, folder, questions=["1" * 45, "1"])
    assert run.results[1].cut_off
    assert run.results[1].tokens < run.results[2].tokens == MAX_TOKENS

    evaluate(tmp_path, folder, questions=["1" * 64], status=1)
    assert "holds 64" in capsys.readouterr().err


def test_a_mistyped_model_folder_is_named(tmp_path, capsys):
    evaluate(tmp_path, "saves/hyrae", status=1)
    assert "There is no folder" in capsys.readouterr().err


def test_inspect_numbers_the_latents_and_shows_their_readouts(saved, capsys):
    folder, model, tokenizer, prompts = saved
    assert hyrea("inspect", folder, QUESTIONS[1], *SMALL_OPTIONS) == 0
    output = capsys.readouterr().out

    token_ids = reference.greedy(model, prompts[1], MAX_TOKENS)
    first_latent = token_ids.index(find_spec(model.config).latent_id)
    text_before_span = tokenizer.decode(token_ids[: first_latent - 1])
    assert output.startswith(f"{text_before_span}[latent 1, 2")

    latent = reference.hidden_states(model, prompts[1] + token_ids[:first_latent])[-1]
    likeliest_text = tokenizer.decode(reference.free_log_probs(model, latent).argmax())
    assert f"latent 1: {likeliest_text!r}" in output
