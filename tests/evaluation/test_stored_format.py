"""A run of format 1 opens whole, and resumes in its folder. Never edit these literals to make a test pass."""

import json
import re
import shutil
from types import SimpleNamespace
from unittest import mock

import pytest

from hyrea_plugins.data.problems import Problem
from hyrea_plugins.evaluation import plans, runner, store
from hyrea_plugins.evaluation.benchmarks import Benchmark
from hyrea_plugins.evaluation.grading import BUILT_IN_GRADER
from hyrea_plugins.evaluation.settings import Resources, Settings, SoftThinkingSettings
from hyrea_plugins.evaluation.store import read_runs
from tests.support.evaluating import hyrea

# The mode is `soft`, because only then does the folder's hash take in every setting.
FOLDER_NAME = "Ours-Soft-Thinking-sums-csv-2bf86f6faf80b03b"
SUMMARY = """{
  "format_version": 1,
  "label": "Ours (Soft Thinking)",
  "evaluated_at": "2027-01-04T18:52:16.561689+00:00",
  "model": {"name": "saves/hyrea", "weights": "abc", "config": {"model_type": "qwen2"}, "stop_ids": [0]},
  "benchmark": {"name": "sums.csv", "source": "sums.csv", "problems": 2},
  "prompt": "{question}",
  "settings": {
    "engine": "transformers", "dtype": "float32", "mode": "soft", "max_tokens": 2048, "temperature": 0.0,
    "top_p": 1.0, "seed": 0, "soft": {"top_n": 10, "entropy": 0.01, "steps": 256}
  },
  "versions": {"hyrea-plugins": "1.0", "math-verify": "1.0", "torch": "1.0", "transformers": "1.0"},
  "resources": {"tensor_parallel_size": 1, "gpu_memory_utilization": 0.9, "batch_size": null},
  "metrics": {
    "accuracy": 50.0, "accuracy_low": 9.453120573423075, "accuracy_high": 90.54687942657692, "tokens": 10.0,
    "switches": 1.0, "cut_off": 0.0, "grader_timeouts": 0
  }
}
"""
RESPONSES = (
    r'{"row": 1, "question": "1 + 1?", "gold": "2", "response": "<latent>\\boxed{2}", "correct": true, "tokens": 10, '
    r'"switches": 1, "cut_off": false, "grader_timeout": false, "trace": ['
    r'{"text": "<latent>", "entropy": 0.5, "in_span": true, "readout": [["two", 0.75]]}, '
    r'{"text": "\\boxed{2}", "entropy": 0.25, "in_span": false, "readout": null}]}'
    "\n"
    r'{"row": 2, "question": "2 + 2?", "gold": "4", "response": "\\boxed{2}", "correct": false, "tokens": 10, '
    r'"switches": 1, "cut_off": false, "grader_timeout": false, "trace": null}'
    "\n"
)


@pytest.fixture
def stored_folder(tmp_path):
    folder = tmp_path / FOLDER_NAME
    folder.mkdir()
    (folder / "summary.json").write_text(SUMMARY)
    (folder / "responses.jsonl").write_text(RESPONSES)
    return folder


def stand_in_model():
    """Its tokens are bytes. A real model's identity would change with the libraries' versions."""
    return SimpleNamespace(
        name="saves/hyrea",
        spec=None,
        thinking_tags=None,
        response_limit=lambda prompt_ids, max_tokens: max_tokens,
        identity={"weights": "abc", "config": {"model_type": "qwen2"}, "stop_ids": [0]},
        encode_prompts=lambda questions: [list(question.encode()) for question in questions],
        decode=lambda token_ids: bytes(token_ids).decode(),
    )


def assert_holds_all_of_format_1(lines):
    for line, old_line in zip(lines, RESPONSES.splitlines(), strict=True):
        assert json.loads(old_line).items() <= line.items()


def stored_lines(folder):
    return [json.loads(line) for line in (folder / "responses.jsonl").read_text().splitlines()]


def resume(output, monkeypatch, golds=("2", "4")):
    monkeypatch.setattr(plans, "version", lambda package: "1.0")
    problems = {1: Problem(question="1 + 1?", gold=golds[0]), 2: Problem(question="2 + 2?", gold=golds[1])}
    benchmark = Benchmark("sums.csv", "sums.csv", problems, is_multiple_choice=False)
    settings = Settings("transformers", "float32", mode="soft", soft=SoftThinkingSettings())
    evaluation = plans.Evaluation([benchmark], [settings], Resources(), output, traces_per_run=0)
    (run,) = runner.evaluate("Ours", stand_in_model(), evaluation, start=lambda *_: pytest.fail("An engine started."))
    return run


def test_it_opens_whole(stored_folder, capsys):
    output = stored_folder.parent
    (run,) = read_runs(output)
    assert json.loads(SUMMARY).items() <= {"format_version": 1, **run.summary}.items()
    assert_holds_all_of_format_1([vars(result) for result in run.results.values()])

    assert hyrea("report", output) == 0
    assert "Ours (Soft Thinking)  50.0   9.5 to 90.5     10.0      1.0     0.0%" in capsys.readouterr().out
    page = (output / "report.html").read_text()
    assert "<mark>&lt;latent&gt;</mark>" in page
    assert "75%" in page


def test_it_resumes_in_the_same_folder_and_generates_nothing(stored_folder, monkeypatch):
    assert resume(stored_folder.parent, monkeypatch).folder == stored_folder

    assert_holds_all_of_format_1(stored_lines(stored_folder))
    rewritten = json.loads((stored_folder / "summary.json").read_text())
    expected = json.loads(SUMMARY)
    for name, value in expected.pop("metrics").items():
        assert rewritten["metrics"][name] == pytest.approx(value)
    assert {**expected, "format_version": 2, "evaluated_at": rewritten["evaluated_at"]}.items() <= rewritten.items()


def test_its_responses_serve_a_run_whose_golds_are_read_differently(stored_folder, monkeypatch):
    run = resume(stored_folder.parent, monkeypatch, golds=("2", "2.0"))
    assert [result.correct for result in run.results.values()] == [True, True]
    assert (stored_folder / "responses.jsonl").read_text() == RESPONSES


@pytest.fixture
def misgraded_folder(stored_folder):
    """Its wrong answer is stored as right."""
    (stored_folder / "responses.jsonl").write_text(RESPONSES.replace('"correct": false', '"correct": true'))
    return stored_folder


@pytest.mark.parametrize("command", ["eval", "report"])
def test_its_verdicts_are_replaced_and_kept(misgraded_folder, monkeypatch, command):
    if command == "eval":
        resume(misgraded_folder.parent, monkeypatch)
    else:
        assert hyrea("report", misgraded_folder.parent) == 0
    lines = stored_lines(misgraded_folder)
    assert [(line["grader"], line["score"]) for line in lines] == [(BUILT_IN_GRADER, 1), (BUILT_IN_GRADER, 0)]
    assert [line["earlier_scores"] for line in lines] == [{"built-in 1": 1}] * 2
    assert json.loads((misgraded_folder / "summary.json").read_text())["metrics"]["accuracy"] == 50


@pytest.mark.parametrize("writes_before_the_kill", [0, 1, 2])
def test_a_kill_while_it_is_graded_again_loses_nothing(misgraded_folder, capsys, writes_before_the_kill):
    writes = []
    write_atomically = store.write_atomically

    def write_until_killed(path, write):
        if len(writes) == writes_before_the_kill:
            raise KeyboardInterrupt
        writes.append(write_atomically(path, write))

    with mock.patch.object(store, "write_atomically", write_until_killed):
        assert hyrea("report", misgraded_folder.parent) == 130
    assert hyrea("report", misgraded_folder.parent) == 0
    assert "Ours (Soft Thinking)  50.0" in capsys.readouterr().out
    assert_holds_all_of_format_1(stored_lines(misgraded_folder))
    assert stored_lines(misgraded_folder)[1]["earlier_scores"] == {"built-in 1": 1}


def test_a_folder_that_is_locked_is_graded_in_memory(misgraded_folder, capsys):
    before = stored_lines(misgraded_folder)
    with store.locked(misgraded_folder):
        assert hyrea("report", misgraded_folder.parent) == 0
    assert "Ours (Soft Thinking)  50.0" in capsys.readouterr().out
    assert stored_lines(misgraded_folder) == before


@pytest.mark.parametrize(
    ("change", "accuracy", "note"),
    [
        ({"response": r"<think>\boxed{4}"}, "50.0", ""),
        ({"response": r"<think>\boxed{4}</think>No."}, "50.0", ""),
        ({"response": r"<think>\boxed{3}</think>\boxed{<start-latent><latent><end-latent>4}"}, "100.0", ""),
        ({"gold": "N/A"}, "100.0", "1 responses are left out"),
        (
            {
                "question": "Which?\n\nA. Vitamin B or C\nB. 5\n\nPut the right choice's letter in \\boxed{}.",
                "gold": "A",
                "response": r"\boxed{A. Vitamin B or C}",
            },
            "100.0",
            "",
        ),
    ],
)
def test_it_is_graded_as_a_new_run_would_be(stored_folder, capsys, change, accuracy, note):
    first, second = stored_lines(stored_folder)
    (stored_folder / "responses.jsonl").write_text(f"{json.dumps(first)}\n{json.dumps({**second, **change})}\n")
    assert hyrea("report", stored_folder.parent) == 0
    output = capsys.readouterr().out
    assert f"Ours (Soft Thinking)  {accuracy}" in output
    assert note in output


@pytest.mark.parametrize(
    ("file_name", "old", "new", "cause"),
    [
        ("responses.jsonl", '"entropy": 0.5', '"entropy": NaN', "output was NaN in row 1"),
        ("responses.jsonl", '"tokens": 10', '"tokens": null', "wrong type"),
        ("summary.json", '"label"', '"title"', "lacks 'label'"),
        ("summary.json", '"problems"', '"rows"', "lacks 'problems'"),
        ("summary.json", '"format_version": 1', '"format_version": 3', "newer"),
        ("summary.json", SUMMARY, "[]", "damaged"),
    ],
    ids=["nan", "null", "label", "problems", "newer", "list"],
)
def test_a_bad_run_is_named_and_the_rest_are_reported(stored_folder, capsys, file_name, old, new, cause):
    bad_file = shutil.copytree(stored_folder, stored_folder.with_name("bad")) / file_name
    bad_file.write_text(bad_file.read_text().replace(old, new))
    assert hyrea("report", stored_folder.parent) == 0
    output = capsys.readouterr().out
    assert re.search(f"Leaving out.*/bad.*{cause}", output)
    assert output.count("Ours (Soft Thinking)  50.0") == 1
