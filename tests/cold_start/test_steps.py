import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyrea_plugins import split_steps
from hyrea_plugins.cold_start.steps import token_bounds

# A bar marks each end of a step.
CASES = [
    "",
    "One.| Two!| Three?| 4 more.",
    "First line\n|Second line\n\n|Third",
    "Windows.\r\n\r\n|Line ends.\r\n",
    "\n  Leading space.  \n|  Indented.\n\n",
    "It is 3.5 m.| Then .5 more.",
    "Mr. Smith, e.g. Bob, met Dr. Who at 5 p.m. Sharp.| See Fig. 2.",
    "1. Add them.\n|2. Halve it.| Done.",
    "Step 1. Add them.\n|Step 2. Stop.",
    "We get 7.| Then 8.",
    "Let $a. B$ be so.| Then $x = 1.$| Next.",
    r"Let \(a. B\) be so.| Next.",
    "Tea is $5.| Cake is $6.50.| Both are $11.50.",
    "Tea is 5$.| Cake is 6$.",
    "Tea is 5 $\n|Cake is 6$",
    "So $72\n= 2y$.| Next.",
    r"Tea is \$5.| Cake is \$6.",
    "Take $5 + x$ and $2. X$.| Next.",
    "So| $$a = 1.\nB = 2$$| and then.",
    "So\n|\\[ a. B\n c \\].\n|Next.",
    "So\n|\\begin{align*}\na &= 1. \\\\\n\nB &= 2\n\\end{align*}\n|Next.",
    "See\n|[asy]\ndraw(A. B);\n[/asy]\n|Next.",
    "Run\n|```\nx = 1. Y\n$\n```\n|Then `a. B` here.",
    r"It is \boxed{\text{A. Yes}}.| Good.",
    "先加。|再减！|完了",
    "Wait... Then go.| Now.",
    "<think>\n|Hm.| So.\n|</think>\n\n|Done.",
    "An open $$ here.| An open \\[ there.\n|End.",
    "An open $ here.\n\n|Another $ there.",
]


@pytest.mark.parametrize("case", CASES)
def test_steps_end_at_the_bars(case):
    solution = case.replace("|", "")
    expected = case.split("|") if case else []
    assert split_steps(solution) == expected


MATH_DELIMITERS = ["$", "$$", r"\[", r"\]", r"\(", r"\)", r"\begin{a}", r"\end{a}", r"\boxed{", "}"]
OTHER_DELIMITERS = ["```", "`", "[asy]", "[/asy]", "<think>"]
TEXT_PIECES = [".", " ", "。", "\n", "\r", "\\", "5", "a", "A", "Mr"]
TEXTS = st.lists(st.sampled_from(MATH_DELIMITERS + OTHER_DELIMITERS + TEXT_PIECES)).map("".join)


@given(TEXTS)
def test_steps_join_back_and_none_is_blank(text):
    steps = split_steps(text)
    assert "".join(steps) == text
    assert text.isspace() or all(step.strip() for step in steps)


@given(st.text(". \nA。5", max_size=20), st.sampled_from([("$$", "$$"), (r"\[", r"\]"), ("```", "```")]))
def test_a_block_is_never_split(content, delimiters):
    opener, closer = delimiters
    block = f"{opener}x{content}{closer}"
    assert f"{block}\n" in split_steps(f"Before.\n{block}\nAfter.")


def test_a_token_belongs_to_the_step_of_its_first_character():
    assert token_bounds(["ab.", " cd"], token_starts=[0, 2, 4, 6, 8], offset=2) == [1, 3, 4]
