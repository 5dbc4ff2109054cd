"""How a table reads a file and finds its columns."""

import csv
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
    [("", "no rows"), ("My problems\nq\nx", "must name the columns"), ("q,a,q\nx,1,y", r"\['q'\] twice")],
)
def test_a_csv_with_no_usable_header_is_explained(tmp_path, text, cause):
    with pytest.raises(HyReaError, match=cause):
        read_table(tmp_path / "a.csv", text)


ROWS = [
    {"question": "Zoë pays €5, then 2 × €3; “how much” is that?", "answer": "11"},
    {"question": "Half of 1,\r\nor |x|?", "answer": "0.50"},
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("above", ["", "sep=_\r\n", "My problems_\r\n_\r\n", 'Set 1\r\n"By Zoë, in May"_\r\n\r\n'])
def test_a_file_as_excel_saves_it(tmp_path, encoding, delimiter, above):
    path = tmp_path / "a.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        file.write(above.replace("_", delimiter))
        csv.writer(file, delimiter=delimiter).writerows([ROWS[0].keys(), *(row.values() for row in ROWS)])
    assert Table(str(path)).rows == ROWS


def test_a_file_in_another_encoding_is_refused(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("question,answer\n三たす四はいくつですか。,7\n", encoding="shift_jis")
    with pytest.raises(HyReaError, match="line 2 is not UTF-8"):
        Table(str(path))


def test_a_folder_from_save_to_disk_is_read_by_split(tmp_path):
    datasets = pytest.importorskip("datasets")
    splits = {split: datasets.Dataset.from_list([{"q": split}]) for split in ("train", "test")}
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "saved")
    assert Table(str(tmp_path / "saved")).rows == [{"q": "train"}]
    assert Table(f"{tmp_path / 'saved'}@test").rows == [{"q": "test"}]
    with pytest.raises(HyReaError, match="Cannot load"):
        Table(f"{tmp_path / 'saved'}@validation")
