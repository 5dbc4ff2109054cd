"""How a table reads a file and finds its columns."""

import json

import pytest

from hyrea_plugins.data.tables import Table
from hyrea_plugins.errors import HyReaError


def read_table(path, text):
    path.write_text(text)
    return Table(str(path))


@pytest.mark.parametrize(
    ("row", "key", "expected"),
    [
        ({" Answer ": 1}, "answer", [1]),
        ({"Answer": 1, "answer": 2}, "answer", [2]),
        ({"Answer": 1, "ANSWER": 2}, "answer", None),
        ({"reward": {"Gold": 1}}, "reward.gold", [1]),
        ({"reward": {"gold": 1}, "reward.gold": 2}, "reward.gold", [2]),
        ({"reward": 1}, "reward.gold", None),
        ({"answer": 1}, "reward.gold.text", None),
    ],
)
def test_finding_a_column(tmp_path, row, key, expected):
    assert read_table(tmp_path / "a.jsonl", json.dumps(row)).find_column(key) == expected


def test_a_row_that_lacks_a_column_gives_none(tmp_path):
    table = read_table(tmp_path / "a.jsonl", '{"q": 1}\n{"a": 2}\n"text"')
    assert table.column_names == ["q", "a"]
    assert table.find_column("a") == [None, 2, None]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "no rows"), ("My problems\nq,a\nx,1", "must name the columns"), ("q,a,q\nx,1,y", r"\['q'\] twice")],
)
def test_a_csv_with_no_usable_header_is_explained(tmp_path, text, cause):
    with pytest.raises(HyReaError, match=cause):
        read_table(tmp_path / "a.csv", text)


def test_a_folder_from_save_to_disk_is_read_by_split(tmp_path):
    datasets = pytest.importorskip("datasets")
    splits = {split: datasets.Dataset.from_list([{"q": split}]) for split in ("train", "test")}
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "saved")
    assert Table(str(tmp_path / "saved")).rows == [{"q": "train"}]
    assert Table(f"{tmp_path / 'saved'}@test").rows == [{"q": "test"}]
    with pytest.raises(HyReaError, match="Cannot load"):
        Table(f"{tmp_path / 'saved'}@validation")
