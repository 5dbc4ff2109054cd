from itertools import accumulate, pairwise

import pytest

from hyrea_plugins import split_steps
from hyrea_plugins.cold_start.protection import replaceable_steps

CODE = "```python\ndef add(a, b):\n    return a + b\n```\n"


def replaceable(solution, user_tags=None, split=split_steps):
    """Each character stands for a token."""
    steps = split(solution)
    ranges = list(pairwise(accumulate(map(len, steps), initial=0)))
    return [solution[start:end].strip() for start, end in replaceable_steps(steps, ranges, user_tags)]


@pytest.mark.parametrize(
    ("solution", "expected"),
    [
        ("One. Two. Three.", ["One.", "Two."]),  # with no box, the last step is the answer
        (r"One. So \boxed{2}. Done.", ["One.", "Done."]),
        (r"Not \boxed{1}. It is \boxed{2}.", [r"Not \boxed{1}."]),
        # With thinking, all the rest is the answer.
        (f"<think>\nOne. Two.\n</think>\n\n{CODE}Use it. It adds.", ["One.", "Two."]),
        (f"One. Two.\n</think>\n\n{CODE}Use it. It adds.", ["One.", "Two."]),  # the prompt opened it
        ("Sure. <think>One.</think>Two. Three.", ["One."]),
        ("<think>One.</think>Two. Write <think>Three.</think> Four.", ["One."]),
        ("<|begin_of_thought|>\nOne. Two.\n<|end_of_thought|>\nThree. Four.", ["One.", "Two."]),
        ("<thinking>One. Two. Three.</thinking> Four. Five.", ["Two."]),  # the others share a step with a tag
        (f"<think>\n{CODE}</think>\nOne. Two.", [CODE.strip()]),
        (
            "<think>\nOne. Put it in <answer> tags. Two.\n</think><answer>3</answer>",
            ["One.", "Put it in <answer> tags.", "Two."],
        ),
        # Without it, code and what is marked as the answer stay.
        ("One. Two.\n<answer>\nThree. Four.\n</answer>\nFive.", ["One.", "Two."]),
        ("One.\n<|begin_of_solution|>\nTwo. Three.\n<|end_of_solution|>", ["One."]),
        (f"One.\n{CODE}Two. Three.", ["One.", "Two."]),
        ("One.\n~~~\nx = 1\ny = 2\n~~~\nTwo. Three.", ["One.", "Two."]),
        ("One.\n```\nx = 1\ny = 2\nz = 3", ["One."]),
        (f"<think>\nOne.\n{CODE}Two.", ["One."]),  # never closed
        # Blank thinking is none.
        (f"<think>\n\n</think>\n\nOne.\n{CODE}Two.", ["One."]),
        ("<think>\n\n</think>\n\n<|begin_of_thought|>\nOne.\n<|end_of_thought|>\nTwo. Three.", ["One."]),
    ],
)
def test_what_may_go_latent(solution, expected):
    assert replaceable(solution) == expected


def test_a_user_can_name_other_tags():
    solution = "[plan]\nOne.\n[/plan]\nTwo. Three."
    assert replaceable(solution, ("[plan]", "[/plan]")) == ["One."]
    assert "Two." in replaceable(solution)


def test_a_users_splitter_cannot_cut_code_or_tags_into_replaceable_steps():
    assert replaceable(f"One.\n{CODE}Two.", split=lambda text: text.splitlines(keepends=True)) == ["One."]
    assert replaceable("<think>ab</think>cd", split=list) == ["a", "b"]


def test_a_step_with_no_token_of_its_own_is_not_replaceable():
    assert replaceable_steps(["One", ".", " Two."], [(0, 1), (1, 1), (1, 3)]) == [(0, 1)]
