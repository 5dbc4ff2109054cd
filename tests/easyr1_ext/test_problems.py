import json
from types import SimpleNamespace

import pytest
from datasets import Dataset

from easyr1_ext.job import GrpoJob
from easyr1_ext.options import GrpoOptions
from easyr1_ext.problems import COLUMNS_KEY, Row, prepare_files, read_problems
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import Spec

EXPECTED = [Row("One?", "1", {}), Row("Half, then?", "0.50", {}), Row("Sum?", "7", {})]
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
    rows = [
        {"prompt": [system, {"role": "user", "content": question}], "reward": {"gold": gold}}
        for question, gold, _ in EXPECTED
    ]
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


def one_source(folder, rows):
    """A `data:` section that names one file, with these rows, for both training and validation."""
    source = folder / "a.json"
    source.write_text(json.dumps(rows))
    return SimpleNamespace(train_files=str(source), val_files=str(source), prompt_key="q", answer_key="a")


def prepare(data, **options):
    job = GrpoJob(GrpoOptions(**options), Spec(1, 2, 3), max_response_length=8, top_p=1.0)
    return prepare_files(data, job, lambda row: {"question": row.question, "gold": row.gold})


def test_validation_is_held_out_and_bad_rows_are_counted(tmp_path, capsys):
    rows = [{"q": f"Question {index % 50}", "a": index % 50} for index in range(100)]
    bad_rows = [{"q": "No gold"}, {"q": "A <latent>", "a": 1}, {"q": "Cut", "a": "{1"}]
    data = one_source(tmp_path, rows + bad_rows)
    train_file, validation_file = prepare(data, validation_rows=4)
    train = set(Dataset.from_parquet(train_file)["question"])
    validation = set(Dataset.from_parquet(validation_file)["question"])
    assert len(train) == 46
    assert len(validation) == 4
    assert not train & validation
    message = capsys.readouterr().out
    assert "2 that have no question, or an empty or unreadable answer, such as row 101, row 103" in message
    assert "1 that contain a marker's text" in message


def test_one_question_is_too_few_to_hold_any_out(tmp_path):
    data = one_source(tmp_path, [{"q": "One?", "a": 1}] * 2)
    with pytest.raises(HyReaError, match="has one question"):
        prepare(data)


@pytest.mark.parametrize(("parameters", "columns"), [("", {}), (", columns", {"tests": [1, "a"]})])
def test_a_users_grader_gets_the_answer_as_it_is_and_the_columns_if_it_asks(tmp_path, parameters, columns):
    (tmp_path / "grader.py").write_text(f"def check(response, gold{parameters}): ...")
    answers = ["Any proof. It may be \\boxed{long}. That is fine.", {"unit": "m"}, [1, 2], " "]
    data = one_source(tmp_path, [{"q": "Q", "a": answer, "tests": [1, "a"]} for answer in answers])
    data.val_files = [data.train_files]  # it then counts as another source, so nothing is held out
    train_file, _ = prepare(data, grader=f"{tmp_path}/grader.py:check")
    assert json.loads(Dataset.from_parquet(train_file)[0][COLUMNS_KEY]) == columns
    assert list(Dataset.from_parquet(train_file)["gold"]) == [answers[0], '{"unit": "m"}', "[1, 2]"]
