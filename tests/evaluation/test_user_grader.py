"""`hyrea eval --grader`, and what happens to its runs when the grader changes."""

import json

import pytest

from hyrea_plugins.evaluation.store import read_runs
from tests.support.evaluating import SMALL_OPTIONS, hyrea

ROWS = [
    {"question": "Write add.", "answer": "assert add(1, 2) == 3", "share": 0.25, "choices": "any"},
    {"question": "Write f.", "answer": "if f():\n    assert g({)\n", "share": 1, "choices": None},
]
GRADER = f"""
def check(response, gold, question, columns):
    assert "latent" not in response
    assert {{"question": question, "answer": gold, **columns}} in {ROWS!r}
    assert "answer" not in columns
    return columns["share"]
"""


@pytest.fixture
def grader_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "code.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    path = tmp_path / "grader.py"
    path.write_text(GRADER)
    return path


def evaluate(*arguments):
    options = ["-b", "code.jsonl", "-o", "out", "--engine", "transformers", "--grader", "grader.py:check"]
    return hyrea("eval", *options, *SMALL_OPTIONS, *arguments)


def halve_the_scores(grader_file):
    grader_file.write_text(GRADER.replace('return columns["share"]', 'return columns["share"] / 2'))


def scores(folder):
    return [[result.score for _, result in sorted(run.samples.items())] for run in read_runs(folder / "out")]


def test_scores_between_0_and_1_reach_the_summary_the_table_and_the_report(checkpoint, grader_file, tmp_path, capsys):
    assert evaluate(f"Ours={checkpoint}", "--samples", 2) == 0
    (run,) = read_runs(tmp_path / "out")
    assert any("<latent>" in result.response for result in run.samples.values())
    assert run.summary["settings"]["temperature"] == 0.6
    assert (run.summary["metrics"]["accuracy"], run.summary["metrics"]["pass_at_k"]) == (62.5, 50)

    table = capsys.readouterr().out
    assert "2 problems, 2 samples each, graded by grader.py:check" in table
    assert "Method  avg@2  95% interval  pass@2" in table
    assert "Ours     62.5" in table
    page = (tmp_path / "out/report.html").read_text()
    assert "<td>62.5" in page
    assert "Score 25%" in page


def test_a_plain_model_is_not_asked_for_a_box(plain_checkpoint, grader_file, tmp_path):
    assert evaluate(plain_checkpoint) == 0
    assert evaluate(plain_checkpoint, "--system", "Write Python.") == 0
    unprompted, prompted = read_runs(tmp_path / "out")
    assert "boxed" not in unprompted.summary["prompt"]
    assert "Write Python." in prompted.summary["prompt"]


def test_an_edited_grader_grades_the_stored_responses_again(checkpoint, grader_file, tmp_path, request_counts):
    assert evaluate(checkpoint) == 0
    halve_the_scores(grader_file)
    assert evaluate(checkpoint) == 0
    assert scores(tmp_path) == [[0.125, 0.5]]
    assert request_counts == [2]


def test_a_report_never_mixes_a_graders_versions(checkpoint, plain_checkpoint, grader_file, tmp_path, capsys):
    assert evaluate(checkpoint) == 0
    halve_the_scores(grader_file)
    assert evaluate(plain_checkpoint) == 0
    capsys.readouterr()

    assert hyrea("report", "out") == 0
    output = capsys.readouterr().out
    assert output.count("graded by grader.py:check") == 2
    assert output.count("has been edited") == 1
    assert scores(tmp_path) == [[0.25, 1], [0.125, 0.5]]

    assert hyrea("report", "out", "--grader", "grader.py:check") == 0
    assert capsys.readouterr().out.count("graded by grader.py:check") == 1
    assert scores(tmp_path) == [[0.125, 0.5]] * 2


def test_a_grader_that_fails_loses_no_response(checkpoint, grader_file, tmp_path, request_counts, capsys):
    grader_file.write_text("def check(response, gold): return float('nan')")
    assert evaluate(checkpoint) == 1
    assert "from 0 to 1, but returned nan" in capsys.readouterr().err
    assert hyrea("report", "out") == 1
    stored_count = len(next(tmp_path.glob("out/*/responses.jsonl")).read_text().splitlines())
    assert stored_count >= 1

    grader_file.write_text(GRADER)
    assert evaluate(checkpoint) == 0
    assert scores(tmp_path) == [[0.25, 1]]
    assert sum(request_counts[1:]) == len(ROWS) - stored_count


def test_mistakes_show_before_a_model_is_read(grader_file, capsys):
    assert evaluate("no-such-model", "--samples", 2, "--temperature", 0) == 1
    assert "needs a --temperature above 0" in capsys.readouterr().err
    grader_file.write_text("def check(response, gold, share): ...")
    assert evaluate("no-such-model") == 1
    assert "`columns` is a dict" in capsys.readouterr().err
