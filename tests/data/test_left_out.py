import pytest

from hyrea_plugins.data.left_out import LeftOutRows
from hyrea_plugins.errors import HyReaError


def test_one_message_counts_each_cause_and_shows_a_few_rows():
    left_out = LeftOutRows("rows.json")
    assert left_out.report(total_rows=9) is None
    for row in (2, 3, 5, 7):
        left_out.add("are empty", f"row {row}")
    left_out.add("are too long", "row 8")
    assert left_out.report(total_rows=9) == (
        "Left out 5 of 9 rows of rows.json: 4 that are empty, such as row 2, row 3, row 5; "
        "1 that are too long, such as row 8."
    )


def test_a_source_with_no_row_left_is_refused():
    left_out = LeftOutRows("rows.json")
    left_out.add("are empty", "row 1")
    with pytest.raises(HyReaError, match=r"No row of rows\.json can be used\. It has 1 that are empty"):
        left_out.report(total_rows=1)
