"""Multiple choice: which letter a box holds, and which questions keep the order of their choices."""

import pytest

from hyrea_plugins.evaluation.multiple_choice import format_questions, is_correct_choice, read_mmlu_choices


def accepts(answer, question=""):
    return is_correct_choice(rf"\boxed{{{answer}}}", "B", question)


@pytest.mark.parametrize(
    "answer", ["B)", r"\text{Option B}", "B. Vitamin C", "(B) A cell wall", "B. I and II", "B: -3"]
)
def test_a_letter_may_have_its_text(answer):
    assert accepts(answer)


@pytest.mark.parametrize(
    "answer",
    [
        *("B) C) D)", "B. C. D.", "B: C", "(B)(C)", "B) c) d)", "B/C", "B. 4 or C. 5", "(B) 4, (C) 5", "B. or not"),
        *(r"B \text{ or C}", r"B. \text{ maybe C}", r"C} or \boxed{B", r"C \boxed{B}", "B. 4, but it could be C"),
    ],
)
def test_a_second_letter_is_a_hedge(answer):
    assert not accepts(answer)


def test_the_question_tells_a_choices_own_text_from_a_hedge():
    question = "Which?\n\nA. Iron\nB. Both A and C\nC. Zinc\n"
    assert accepts("B. Both A and C", question)
    assert not accepts("B. Both A and C")
    assert not accepts("B. Zinc", question)


@pytest.mark.parametrize("space", [" ", "\xa0", "\u202f", "  ", "\n"])
def test_choices_that_refer_to_others_keep_their_order(space):
    def correct_letters(last_choice):
        choices = read_mmlu_choices("rows", [["1", "2", "3", last_choice.replace(" ", space)]] * 20, ["D"] * 20)
        _, letters = format_questions(["Which?"] * 20, choices, seed=0)
        return set(letters)

    assert correct_letters("Both A and B") == correct_letters("None of the above") == {"D"}
    assert len(correct_letters("Some other number")) > 1
