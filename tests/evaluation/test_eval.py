"""`hyrea eval` and `hyrea inspect` against the reference loop, on both engines."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from hyrea_plugins.evaluation.model import SYSTEM
from hyrea_plugins.evaluation.table import wilson_interval
from hyrea_plugins.method.spec import find_spec
from hyrea_plugins.reward.grader import is_correct
from tests.support import cases, reference, tiny
from tests.support.evaluating import ENGINES, QUESTIONS, SMALL, evaluate, hyrea, responses


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    """Its saved sampling settings must count for nothing."""
    model, tokenizer = tiny.hyrea_model(latents_per_span=2, ascii_only=True)
    model.generation_config.update(do_sample=True, temperature=0.7, top_k=3, repetition_penalty=3.0)
    prompts = [tokenizer.encode(cases.chat(tokenizer)(question)) for question in QUESTIONS]
    return tiny.save(tmp_path_factory.mktemp("subject"), model, tokenizer), model, tokenizer, prompts


@pytest.fixture(scope="module", params=ENGINES)
def runs(request, subject, tmp_path_factory):
    modes = ["hybrid", "explicit", "zeros", "placeholder"]
    words = [word for mode in modes for word in ("--mode", mode)]
    return dict(
        zip(modes, evaluate(tmp_path_factory.mktemp("eval"), subject[0], *words, engine=request.param), strict=True)
    )


def text(tokenizer, ids):
    return tokenizer.decode(ids).removesuffix(tokenizer.eos_token)


def test_each_mode_decodes_as_the_reference(runs, subject):
    _, model, tokenizer, prompts = subject
    spec = find_spec(model.config)
    ways = {"hybrid": {}, "explicit": {"banned": [spec.start_id]}, "zeros": {"feedback": "zeros"}}
    for mode, how in {**ways, "placeholder": {"feedback": False}}.items():
        expected = [reference.greedy(model, prompt, 20, **how) for prompt in prompts]
        assert responses(runs[mode]) == [text(tokenizer, ids) for ids in expected]
        for row, ids in enumerate(expected, start=1):
            result = runs[mode].results[row]
            assert (result.tokens, result.switches) == (len(ids), spec.count_switches(ids))
            assert result.cut_off == (ids[-1] != tokenizer.eos_token_id)
            assert result.correct == is_correct(tokenizer.decode(ids), 2 - row % 2)
    assert len({tuple(responses(run)) for run in runs.values()}) == 4


@torch.no_grad()
def test_traces_show_the_entropy_and_what_the_head_reads_from_each_latent(runs, subject):
    _, model, tokenizer, prompts = subject
    readouts = 0
    for row, prompt in enumerate(prompts, start=1):
        ids, result = reference.greedy(model, prompt, 20), runs["hybrid"].results[row]
        best = reference.free_log_probs(model, reference.hidden_states(model, prompt + ids)[len(prompt) - 1 : -1]).topk(
            48
        )
        entropies = torch.distributions.Categorical(logits=best.values).entropy()
        entropies[torch.tensor(ids) == find_spec(model.config).end_id] = 0
        assert [position["entropy"] for position in result.trace] == pytest.approx(entropies.tolist(), abs=5e-3)
        assert "".join(position["text"] for position in result.trace) == result.response
        for position, token, likeliest in zip(result.trace, ids, best.indices, strict=True):
            assert bool(position["readout"]) == (token == find_spec(model.config).latent_id)
            if position["readout"]:
                readouts += 1
                assert position["readout"][0][0] == tokenizer.decode(likeliest[0])
    assert readouts > 8


def test_the_summary(runs, subject):
    summary = json.loads((runs["zeros"].folder / "summary.json").read_text())
    assert (summary["format_version"], summary["model"]["name"]) == (1, subject[0])
    assert summary["prompt"] == cases.chat(subject[2])("{question}")
    assert (summary["settings"]["mode"], summary["settings"]["temperature"]) == ("zeros", 0)
    assert {"torch", summary["settings"]["engine"]} <= set(summary["versions"])
    assert summary["metrics"]["tokens"] == sum(each.tokens for each in runs["zeros"].results.values()) / 8


@pytest.mark.parametrize("engine", ENGINES)
def test_a_plain_model_is_asked_for_a_box_and_gets_one_row(plain_checkpoint, subject, tmp_path, engine, capfd):
    words = [f"Plain={plain_checkpoint}", f"Ours={subject[0]}", "-m", "hybrid", "-m", "zeros", "--limit", 2]
    plain, *_ = evaluate(tmp_path, *words, engine=engine)
    table = capfd.readouterr().out.partition("own.jsonl, 2 problems\n")[2].splitlines()
    assert [line.split("  ")[0] for line in table[:5]] == ["Method", "Plain", "Ours", "Ours (zeros)", ""]
    model, tokenizer = (kind.from_pretrained(plain_checkpoint) for kind in (AutoModelForCausalLM, AutoTokenizer))
    chat = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTIONS[0]}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True, return_tensors="pt")
    expected = model.generate(**inputs, max_new_tokens=20)[0, inputs["input_ids"].shape[1] :]
    assert responses(plain)[0] == text(tokenizer, expected)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES[1:])
def test_tensor_parallelism(subject, tmp_path, engine):
    folder, model, tokenizer, prompts = subject
    (run,) = evaluate(tmp_path, folder, "--tensor-parallel-size", 2, "-m", "zeros", engine=engine)
    assert responses(run) == [text(tokenizer, reference.greedy(model, each, 20, feedback="zeros")) for each in prompts]


def test_a_response_ends_where_the_models_context_does(tmp_path, capsys):
    folder = tiny.save(tmp_path / "short", *cases.make_model(max_position_embeddings=64))
    (run,) = evaluate(tmp_path, folder, questions=["1" * 45, "1"])
    assert run.results[1].cut_off
    assert run.results[1].tokens < run.results[2].tokens == 20
    evaluate(tmp_path, folder, questions=["1" * 64], status=1)
    assert "holds 64" in capsys.readouterr().err


def test_inspect(subject, capsys):
    folder, model, tokenizer, prompts = subject
    assert hyrea("inspect", folder, QUESTIONS[1], *SMALL) == 0
    output, ids = capsys.readouterr().out, reference.greedy(model, prompts[1], 20)
    at = ids.index(find_spec(model.config).latent_id)
    hidden = reference.hidden_states(model, prompts[1] + ids[:at])[-1]
    assert output.startswith(f"{tokenizer.decode(ids[: at - 1])}[latent 1, 2")
    assert f"latent 1: {tokenizer.decode(reference.free_log_probs(model, hidden).argmax())!r}" in output


@pytest.mark.parametrize(
    ("share", "count", "expected"), [(0, 10, (0, 0.2775)), (0.5, 100, (0.4038, 0.5962)), (1, 40, (0.9124, 1))]
)
def test_the_interval(share, count, expected):
    assert wilson_interval(share, count) == pytest.approx(expected, abs=1e-4)
