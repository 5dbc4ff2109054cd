"""A quick version of benchmarks/reward/mutations.py, on one gold of each shape."""

from hyrea_plugins import is_correct
from tests.support.mutations import CHANGES_OF_MEANING, CHANGES_OF_NOTATION, mutate

GOLDS = [
    *("0", "37", "-14", "2.75", "48200", "3.1e-6", r"\$19.50", r"35\%", r"72^\circ", r"26\text{ inches}"),
    *(r"\frac{17}{6}", r"4\frac{2}{7}", r"5\sqrt{3} - 2", r"\frac{3\pi}{8}", "2^{19}", "4 - 3i", "2304_5", "5:7"),
    *("9h", "3x^2 - 5x + 4", "2R + 7r", r"\frac{a+b}{3c}", r"3\sin 2t", "y = 4x - 9", "2x + 5y - z = 0"),
    *("(4, -9)", "(1, 0, 7)", "-3, 2, 11", "[2, 9]", r"(-\infty, 4]", r"(0, 2) \cup (2, \infty)", r"2 \pm \sqrt{7}"),
    *(r"\begin{pmatrix} 2 & -1 \\ 0 & 5 \end{pmatrix}", r"\text{Tuesday}", r"\text{(D)}", r"6:45 \text{ p.m.}"),
]


def test_no_change_of_meaning_is_accepted_and_every_change_of_notation_is():
    cases = [case for seed in range(3) for gold in GOLDS for case in mutate(gold, seed)]
    assert {case.kind for case in cases} == {change.__name__ for change in CHANGES_OF_MEANING + CHANGES_OF_NOTATION}
    assert [case for case in cases if is_correct(case.response, case.gold) != case.is_right] == []
