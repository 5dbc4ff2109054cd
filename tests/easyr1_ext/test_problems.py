import json
from types import SimpleNamespace

import pytest
from datasets import Dataset

from easyr1_ext.options import GrpoOptions, read_job
from easyr1_ext.problems import Problem, prepare_files, read_problems
from hyrea_plugins.errors import HyReaError

EXPECTED = [Problem("One?", "1"), Problem("Half, then?", "0.50"), Problem("Sum?", "7")]
ROWS = [{"q": "One?", "a": 1}, {"q": "Half, then?", "a": "0.50"}, {"q": "Sum?", "a": "3 + 4\n#### 7"}]
LINES = "\r\n".join(map(json.dumps, ROWS))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", f"\ufeff{LINES}\r\n\r\n"),
        ("a.json", LINES),
        ("a.csv", "q;a\nOne?\xa0;1\nHalf, then?;0.50\nSum?;7"),
        ("a.csv", "q\ta\nOne?\t1\nHalf, then?\t0.50\nSum?\t7"),
        ("A.JSON", json.dumps(ROWS, indent=2)),
        ("a.csv", '\ufeffq , a\r\nOne?,1\r\n"Half, then?",0.50\r\n\r\nSum?,"3 + 4\n#### 7"\r\n'),
    ],
)
def test_files_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_problems(str(tmp_path / name), "q", "a") == EXPECTED


def test_verls_layout(tmp_path):
    system = {"role": "system", "content": "Be brief."}
    rows = [{"prompt": [system, {"role": "user", "content": q}], "reward": {"gold": a}} for q, a in EXPECTED]
    Dataset.from_list(rows).to_parquet(tmp_path / "a.parquet")
    with pytest.warns(UserWarning, match="system messages"):
        assert read_problems([str(tmp_path / "a.parquet")], "prompt", "reward.gold") == EXPECTED


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.jsonl", '{"question": "x", "a": 1}', r"no column 'q'; it has \['question', 'a'\]"),
        ("a.jsonl", '{"q": "x", "a": 1}\n{"q": ', "line 2"),
        ("a.jsonl", '{"q": "x", "a": ""}', "No row of .* can be used"),
        ("a.csv", "q,a\nx,1,200\n", "more cells"),
        ("a.csv", "q;a\nx;0,5\n", "decimal with a point"),
        ("a.csv", "q,a\n", "no rows"),
        ("a.xlsx", "", "must be a .jsonl"),
        ("a.jsonl", None, "no file"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, name, text, cause):
    if text is not None:
        (tmp_path / name).write_text(text)
    with pytest.raises(HyReaError, match=cause):
        read_problems(str(tmp_path / name), "q", "a")


def test_validation_is_held_out_and_bad_rows_are_counted(tmp_path, capsys):
    rows = [{"q": f"Question {index % 50}", "a": index % 50} for index in range(100)]
    (tmp_path / "a.json").write_text(
        json.dumps([*rows, {"q": "No gold"}, {"q": "A <latent>", "a": 1}, {"q": "Cut", "a": "{1"}])
    )
    source = str(tmp_path / "a.json")
    data = SimpleNamespace(train_files=source, val_files=source, prompt_key="q", answer_key="a")
    train, validation = (
        set(Dataset.from_parquet(path)["question"])
        for path in prepare_files(data, GrpoOptions(validation_rows=4), Problem._asdict)
    )
    assert (len(train), len(validation), train & validation) == (46, 4, set())
    message = capsys.readouterr().out
    assert "2 that have no question, or an empty or unreadable answer, such as row 101, row 103" in message
    assert "1 that contain a marker's text" in message


def test_recipe_and_model_must_agree(checkpoint, plain_checkpoint, tmp_path):
    assert read_job(None, plain_checkpoint) is None
    assert read_job({"latent_weight": 0}, checkpoint)[0].latent_weight == 0
    with pytest.raises(HyReaError, match="no `hyrea:` options"):
        read_job(None, checkpoint)
    with pytest.raises(HyReaError, match="starts from a cold start"):
        read_job({}, plain_checkpoint)
    with pytest.raises(HyReaError, match="cold start"):
        read_job({}, str(tmp_path / "missing"))


def test_a_users_grader_gets_the_answer_column_as_it_is(tmp_path):
    answers = ["Any proof. It may be \\boxed{long}. That is fine.", {"unit": "m"}, [1, 2], " "]
    (tmp_path / "a.json").write_text(json.dumps([{"q": "Q", "a": answer} for answer in answers]))
    source = str(tmp_path / "a.json")
    data = SimpleNamespace(train_files=source, val_files=[source], prompt_key="q", answer_key="a")
    train, _ = prepare_files(data, GrpoOptions(grader="own.py:check"), Problem._asdict)
    assert list(Dataset.from_parquet(train)["gold"]) == [answers[0], '{"unit": "m"}', "[1, 2]"]
