"""A run of format 1 opens whole, and resumes in its folder. Never edit these literals to make a test pass."""

import json
from types import SimpleNamespace

import pytest

from hyrea_plugins.data.problems import Problem
from hyrea_plugins.evaluation import runner
from hyrea_plugins.evaluation.benchmarks import Benchmark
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
        identity={"weights": "abc", "config": {"model_type": "qwen2"}, "stop_ids": [0]},
        encode_prompts=lambda questions: [list(question.encode()) for question in questions],
        decode=lambda token_ids: bytes(token_ids).decode(),
    )


def test_it_opens_whole(stored_folder, capsys):
    output = stored_folder.parent
    (run,) = read_runs(output)
    assert {"format_version": 1, **run.summary} == json.loads(SUMMARY)
    assert [vars(result) for result in run.results.values()] == [json.loads(line) for line in RESPONSES.splitlines()]

    assert hyrea("report", output) == 0
    assert "Ours (Soft Thinking)  50.0   9.5 to 90.5     10.0      1.0     0.0%" in capsys.readouterr().out
    page = (output / "report.html").read_text()
    assert "<mark>&lt;latent&gt;</mark>" in page
    assert "75%" in page


def test_it_resumes_in_the_same_folder_and_generates_nothing(stored_folder, monkeypatch):
    monkeypatch.setattr(runner, "version", lambda package: "1.0")
    problems = {1: Problem(question="1 + 1?", gold="2"), 2: Problem(question="2 + 2?", gold="4")}
    benchmark = Benchmark("sums.csv", "sums.csv", problems, is_multiple_choice=False)
    settings = Settings("transformers", "float32", mode="soft", soft=SoftThinkingSettings())
    evaluation = runner.Evaluation([benchmark], [settings], Resources(), stored_folder.parent, traces_per_run=0)

    (run,) = runner.evaluate("Ours", stand_in_model(), evaluation, start=lambda *_: pytest.fail("An engine started."))

    assert run.folder == stored_folder
    assert (stored_folder / "responses.jsonl").read_text() == RESPONSES
    rewritten = json.loads((stored_folder / "summary.json").read_text())
    expected = json.loads(SUMMARY)
    assert rewritten.pop("metrics") == pytest.approx(expected.pop("metrics"))
    assert rewritten == {**expected, "evaluated_at": rewritten["evaluated_at"]}
