"""Stopping and resuming runs, and keeping different runs apart."""

import json
import math
import shutil
from dataclasses import replace
from itertools import islice

import pytest
from filelock import FileLock

from hyrea_plugins.evaluation.transformers_engine import TransformersEngine
from tests.support import tiny
from tests.support.evaluating import ENGINES, QUESTIONS, evaluate, hyrea, responses


def test_a_stopped_run_answers_only_what_is_missing(checkpoint, tmp_path, request_counts):
    (uninterrupted,) = evaluate(tmp_path, checkpoint)
    shutil.rmtree(tmp_path / "out")
    original = TransformersEngine.generate

    def interrupted_generate(engine, requests, settings):
        yield from islice(original(engine, requests, settings), 5)
        if len(requests) > 5:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TransformersEngine, "generate", interrupted_generate)
        evaluate(tmp_path, checkpoint, status=130)
    responses_file = uninterrupted.folder / "responses.jsonl"
    responses_file.write_bytes(responses_file.read_bytes()[:-9])  # as a kill in the fifth line leaves it
    assert hyrea("report", tmp_path / "out") == 1

    (resumed,) = evaluate(tmp_path, checkpoint)
    assert responses(resumed) == responses(uninterrupted)
    stored = [json.loads(line) for line in responses_file.read_text().splitlines()]
    assert len(stored) == 8

    # Neither the model's folder nor the batch size makes it another run.
    moved_checkpoint = shutil.copytree(checkpoint, tmp_path / "moved")
    assert len(evaluate(tmp_path, moved_checkpoint, "--batch-size", 8)) == 1
    assert request_counts == [8, 8, 4]


def test_other_settings_never_share_responses(checkpoint, tmp_path, request_counts):
    model = shutil.copytree(checkpoint, tmp_path / "model")
    changes = [[], ["--max-tokens", 9], ["--temperature", 1], ["--temperature", 1, "--seed", 1], ["--system", "Be."]]
    for options in changes:
        evaluate(tmp_path, model, *options, questions=["One?", "Two?"])
    evaluate(tmp_path, model, questions=["Two?", "Three?"])
    tiny.save(model, *tiny.hyrea_model(latents_per_span=2, banned_bias=-16.0))  # other weights in the same folder
    runs = evaluate(tmp_path, model, questions=["One?", "Two?"])

    assert request_counts == [2] * 7
    assert len(runs) == 7
    sampled_with_seed_0, sampled_with_seed_1 = runs[2:4]
    assert responses(sampled_with_seed_0) != responses(sampled_with_seed_1)


def test_a_run_that_is_in_use_is_left_alone(checkpoint, tmp_path, capsys):
    (run,) = evaluate(tmp_path, checkpoint)
    with FileLock(run.folder / ".lock"):
        evaluate(tmp_path, checkpoint, status=1)
    assert "Another process" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("file_name", "old", "new", "cause"),
    [
        ("responses.jsonl", '"row"', "", "is damaged"),
        ("summary.json", '"format_version": 2', '"format_version": 3', "written by a newer"),
    ],
)
def test_a_run_that_cannot_be_read_is_left_alone(checkpoint, tmp_path, capsys, file_name, old, new, cause):
    (run,) = evaluate(tmp_path, checkpoint)
    path = run.folder / file_name
    changed = path.read_text().replace(old, new, 1)
    path.write_text(changed)
    evaluate(tmp_path, checkpoint, status=1)
    assert cause in capsys.readouterr().err
    assert path.read_text() == changed


def test_more_problems_and_more_samples_generate_only_what_is_new(checkpoint, tmp_path, request_counts):
    evaluate(tmp_path, checkpoint, "--temperature", 1, "--limit", 3)
    evaluate(tmp_path, checkpoint, "--temperature", 1)
    *_, grown = evaluate(tmp_path, checkpoint, "--temperature", 1, "--samples", 2)
    assert request_counts == [3, 5, 8]

    shutil.rmtree(tmp_path / "out")
    (at_once,) = evaluate(tmp_path, checkpoint, "--temperature", 1, "--samples", 2, "--batch-size", 16)
    texts = {key: result.response for key, result in at_once.samples.items()}
    assert texts == {key: result.response for key, result in grown.samples.items()}
    assert len(set(texts.values())) > len(QUESTIONS)


def test_a_larger_browse_adds_traces_and_changes_no_result(checkpoint, tmp_path, request_counts, capsys):
    (before,) = evaluate(tmp_path, checkpoint, "--browse", 1)
    before.samples[3, 1] = replace(before.samples[3, 1], response="As rounding once had it.")
    before.save_responses()

    (after,) = evaluate(tmp_path, checkpoint, "--browse", 4)
    assert request_counts == [8, 3]
    assert sorted(row for row, result in after.results.items() if result.trace) == [1, 2, 4]
    assert responses(after) == responses(before)
    assert "1 stored responses came out differently" in capsys.readouterr().out


@pytest.mark.parametrize("engine", ENGINES)
def test_a_model_with_nan_weights_is_named_and_the_others_are_reported(checkpoint, tmp_path, capfd, engine):
    model, tokenizer = tiny.plain_model()
    model.model.norm.weight.data.fill_(math.nan)
    broken = tiny.save(tmp_path / "broken", model, tokenizer)
    good = [f"Good={checkpoint}"] if engine == "transformers" else []
    evaluate(tmp_path, broken, *good, "--browse", 0, "--temperature", 1, engine=engine, status=1)
    output = capfd.readouterr()
    assert f"The output of {broken} is NaN" in output.err
    assert ("\nGood  " in output.out) == bool(good)
    assert [path.read_text() for path in tmp_path.glob("out/*broken*/responses.jsonl")] == [""]
