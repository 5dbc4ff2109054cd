"""What a user's grader gets from a row."""

import datetime
import json

import numpy as np

from hyrea_plugins.data.problems import gold_as_text, row_columns


def test_a_gold_is_never_read_as_math():
    texts = ["assert add(1, 2) == 3", "Any proof. It may be \\boxed{long}.", "    pass\n", "}{", "#### 7"]
    assert [gold_as_text(text) for text in texts] == texts
    assert [gold_as_text(cell) for cell in (0, False, [1, 2], {"a": "m"})] == ["0", "false", "[1, 2]", '{"a": "m"}']
    assert [gold_as_text(cell) for cell in (None, float("nan"), " ")] == ["", "", ""]


def test_the_other_columns_are_json_safe():
    row = {
        "Question": "Q",
        "reward_model": {"ground_truth": "1", "weights": np.array([1.5, np.nan])},
        "day": datetime.date(2020, 1, 2),
        "file": b"\xff",
        "tests": ("a", None),
    }
    columns = row_columns(row, used_keys=["question", "reward_model.ground_truth"])
    assert json.loads(json.dumps(columns, allow_nan=False)) == columns
    assert columns == {
        "reward_model": {"ground_truth": "1", "weights": [1.5, None]},
        "day": "2020-01-02",
        "file": "/w==",
        "tests": ["a", None],
    }
