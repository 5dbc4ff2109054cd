from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny

from hyrea_plugins import is_correct
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.reward import grader
from hyrea_plugins.reward.answers import box_final_answer, gold_answer
from hyrea_plugins.reward.score import RewardOptions, Scorer
from hyrea_plugins.spec import MARKERS, find_spec

SAME = [
    ("4", "4"),
    (4.0, "4"),
    ("\u2212\uff13", "-3"),
    ("12,500", "12500"),
    (r"\frac{1}{2}", "0.5"),
    (r"\frac{2}{3}", "0.66666667"),
    (r"\dfrac{x}{2}", r"\frac12 x"),
    (r"2\sqrt{2}", r"\sqrt{8}"),
    ("2^{10}", "1024"),
    ("4.5e-7", r"4.5 \times 10^{-7}"),
    ("3e30", r"3 \cdot 10^{30}"),
    (r"2\pi", "2 pi"),
    ("$3$,$5$", "5, 3"),
    ("18", r"\$18"),
    ("18", r"18 \text{ dollars}"),
    (r"25\%", "25"),
    ("7", "x = 7"),
    ("(1, 2]", r"\left(1,2\right]"),
    (r"1, 3, \ldots, n", r"1,3,\dots,n"),
    ("So 3 + 4 = <<3+4=7>>7.\n#### 7", "7"),
    (r"Hence it is $\boxed{\frac{1}{4}}$.", "0.25"),
]
DIFFERENT = [
    ("4", "5"),
    ("4", "-4"),
    (r"\frac{2}{3}", "0.67"),
    (r"2\sqrt{7}", "2"),
    ("4.5e-7", r"4.5 \times 10^{-8}"),
    ("0.0000001", "0.0000002"),
    ("0", "0.0000001"),
    ("1000000.5", "1000001"),
    ("10^{80}", "10^{80} + 1"),
    (r"\frac{1}{2^{90}}", r"\frac{1}{2^{91}}"),
    ("$3$,$5$", "3"),
    ("(1, 2]", "[1, 2]"),
    (r"1, 3, \ldots, n", r"1, 2, \ldots, 2n"),
    ("4", r"\frac{"),
]


def test_verdicts_from_several_threads():
    with ThreadPoolExecutor(4) as threads:
        verdicts = threads.map(lambda case: is_correct(rf"So \boxed{{{case[1]}}}.", case[0]), SAME + DIFFERENT)
    assert dict(zip(SAME + DIFFERENT, verdicts, strict=True)) == {case: case in SAME for case in SAME + DIFFERENT}


@pytest.mark.parametrize(
    ("response", "verdict"),
    [
        (r"\boxed{3}, or rather \boxed{4}", True),
        (r"\boxed{4}, or rather \boxed{3}", False),
        (r"\boxed{4}, or rather \boxed{4", False),
        (r"\boxed 4.", True),
        (r"\boxed{}", False),
        ("4", False),
    ],
)
def test_the_last_box_counts(response, verdict):
    assert is_correct(response, "4") is verdict


def test_an_endless_answer_is_wrong_and_later_ones_are_graded():
    assert not grader.grade(r"\boxed{9^{9^{9^{9}}}}", "3")
    assert is_correct(r"\boxed{\frac{9}{3}}", "3")


def test_a_broken_grader_is_an_error(monkeypatch, tmp_path):
    (tmp_path / "math_verify.py").write_text("raise ImportError('broken')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(RuntimeError, match="could not start"):
        grader._Worker().compare("1", "1.0")


@pytest.mark.parametrize("gold", ["", " ", None, float("nan"), r"\boxed{}"])
def test_an_empty_gold_is_never_matched(gold):
    assert gold_answer(gold) == ""
    with pytest.raises(HyReaError, match="empty"):
        is_correct(r"\boxed{}", gold)


@pytest.mark.parametrize(
    ("solution", "expected"),
    [
        ("He has 2*3 = <<2*3=6>>6.\n#### 6", "He has 2*3 = 6.\nThe answer is \\boxed{6}."),
        ("Add.\r\n#### 1,200\r\n", "Add.\nThe answer is \\boxed{1,200}."),
        ("Add.\n#### 7\nThe answer is: 7", "Add.\nThe answer is \\boxed{7}."),
        ("Add. The answer is: $\\sqrt{5}$.", "Add.\nThe answer is \\boxed{\\sqrt{5}}."),
        ("Add them. #### 7", "Add them.\nThe answer is \\boxed{7}."),
        ("So $\\boxed{3}$.\n", None),
        ("A proof, as a << b.\n#### Remark", None),
    ],
)
def test_final_answers_take_one_format(solution, expected):
    assert box_final_answer(solution) == (expected or solution)


@pytest.fixture(scope="module")
def score():
    model, tokenizer = tiny.hyrea_model()

    def score(text, limit=100, spell=False, **options):
        ids = tokenizer.encode(text.replace("@", "".join(MARKERS)), split_special_tokens=spell)
        return Scorer(tokenizer, find_spec(model.config), RewardOptions(**options), limit).score(ids, "1")["overall"]

    return score


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (r"\boxed{1}<|im_end|>", {}, 0.9),
        (r"@a@@\boxed{1}<|im_end|>", {}, 0.95),
        (r"@a@a@a@a@a\boxed{1}<|im_end|>", {}, 1.0),
        (r"@a@a@a@a\boxed{2}<|im_end|>", {"brevity_weight": 1.0}, 0.1),
        (r"@a@\boxed{1}", {"spell": True}, 0.9),
        (r"\boxed{1}a", {"limit": 2}, 0.8),
        (r"\boxed{1}<|im_end|>", {"limit": 2}, 0.9),
        (r"\boxed{1}<start-latent>", {"latent_weight": 0.0}, 0.8),
        (r"\boxed{1}<|im_end|>", {"brevity_weight": 0.5}, 0.9 + 0.5 * 0.98),
        ("1<|im_end|>", {}, 0.0),
    ],
)
def test_the_reward(score, text, options, expected):
    assert score(text, **options) == pytest.approx(expected)


def test_weights_that_let_a_wrong_answer_win_are_refused():
    with pytest.raises(HyReaError, match="wrong answer"):
        RewardOptions(accuracy_weight=0.1)
