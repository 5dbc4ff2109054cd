import pytest

from hyrea_plugins.reward.answers import box_final_answer


@pytest.mark.parametrize(
    ("solution", "expected"),
    [
        ("He has 2*3 = <<2*3=6>>6.\n#### 6", "He has 2*3 = 6.\nThe answer is \\boxed{6}."),
        ("Add.\r\n#### 1,200\r\n", "Add.\nThe answer is \\boxed{1,200}."),
        ("Add.\n#### 7\nThe answer is: 7", "Add.\nThe answer is \\boxed{7}."),
        ("Add. The answer is: $\\sqrt{5}$.", "Add.\nThe answer is \\boxed{\\sqrt{5}}."),
        ("Add them. #### 7", "Add them.\nThe answer is \\boxed{7}."),
    ],
)
def test_final_answers_take_one_format(solution, expected):
    assert box_final_answer(solution) == expected


@pytest.mark.parametrize("solution", ["So $\\boxed{3}$.\n", "A proof, as a << b.\n#### Remark"])
def test_any_other_solution_stays_as_it_is(solution):
    assert box_final_answer(solution) == solution
