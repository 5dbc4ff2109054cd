import pytest

from hyrea_plugins.reward.answers import box_final_answer, gold_answer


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


@pytest.mark.parametrize(
    "ending",
    ["6, because 2+4=6. Then we check", "6 since 2+4=6", "6. Check it", "6, see above", "6 pens are left in the box"],
)
def test_prose_is_neither_boxed_nor_a_gold(ending):
    solution = f"Add.\nThe answer is: {ending}"
    assert box_final_answer(solution) == solution
    assert gold_answer(solution) == ""


@pytest.mark.parametrize("answer", ["6 dollars", "2, 4, and 6", "n is odd", r"6 \text{ pens in all}", "June 6"])
def test_a_few_words_are_no_prose(answer):
    assert box_final_answer(f"The answer is: {answer}") == f"The answer is \\boxed{{{answer}}}."


@pytest.mark.parametrize(
    "ending",
    [
        "A: 6",
        "Answer: 6",
        "**Final answer:** 6",
        "ANSWER = 6",
        "So the answer is 6.",
        "<answer>\n6\n</answer>",
        "Ans: 6",
    ],
)
@pytest.mark.parametrize("working", ["", "2 + 4 = 6\n", "She adds 2 and 4. "])
def test_a_gold_is_read_from_its_labelled_ending(working, ending):
    assert gold_answer(working + ending) == "6"


@pytest.mark.parametrize(
    "gold",
    ["(6)", "(6.50)", "($1,600)", "$(6)", "6-", "1,600.50-", "Ann has 6 pens", "2 + 4 = 6\n6", "<result>6</result>"],
)
def test_a_gold_that_is_ambiguous_or_has_no_marked_answer_is_unreadable(gold):
    assert gold_answer(gold) == ""


@pytest.mark.parametrize("gold", ["(1,600)", "-6", "A", "A:B = 1:6", "(6x - 1)", "x = 1 or x = 6", "all real numbers"])
def test_any_other_gold_stays_as_it_is(gold):
    assert gold_answer(gold) == gold
