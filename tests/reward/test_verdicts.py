"""Each kind of answer that graders get wrong, as (gold, answer) pairs that are the same and that are not."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hyrea_plugins import is_correct
from hyrea_plugins.errors import HyReaError


class Pairs(NamedTuple):
    same: list[tuple[object, str]]
    different: list[tuple[object, str]]


PAIRS_BY_TOPIC = {
    "e-notation": Pairs(
        same=[
            ("4.5e-7", r"4.5 \times 10^{-7}"),
            ("3e30", r"3 \cdot 10^{30}"),
            ("-1.2E+05", "-120000"),
            ("2e3", "2 x 10^3"),
        ],
        different=[("4.5e-7", r"4.5 \times 10^{-8}"), ("1e-9", "2e-9"), ("2e3", r"6e"), ("(1e-9, 2)", "(2e-9, 2)")],
    ),
    "a word processor's punctuation": Pairs(
        same=[("\u20135", "-5"), ("p \u2013 q", "p-q"), ("\u20140.5", r"-\frac12"), ("f\u2019(x)", "f'(x)")],
        different=[("\u20135", "5"), ("5", "\u20135"), ("p \u2013 q", "q-p")],
    ),
    "typeset characters": Pairs(
        same=[
            ("（\uff11，\uff12）", "(1,2)"),
            ("2½", "2.5"),
            ("4.5 × 10⁻⁷", "4.5e-7"),
            ("x¹²", "x^{12}"),
            ("2·3", "6"),
        ],
        different=[("（\uff11，\uff12）", "(2,1)"), ("2½", "1"), ("10⁻⁷", "10⁷"), ("x¹²", "x^2")],
    ),
    "small values": Pairs(
        same=[("0.0000002", r"\frac{1}{5000000}"), (r"(2^{-90}, 1)", r"(\frac{1}{2^{90}}, 1)")],
        different=[
            ("0.0000001", "0.0000002"),
            ("0", "0.0000001"),
            (r"\frac{1}{2^{90}}", r"\frac{1}{2^{91}}"),
            ("0.0000001, 1", "0.0000002, 1"),
            ("0.0000001", "x = 0.0000002"),
            (r"0.0000001\%", r"0.0000002\%"),
            (r"(\frac{1}{7^{30}}, 1]", r"(\frac{1}{7^{31}}, 1]"),
        ],
    ),
    "odd roots of negative numbers": Pairs(
        same=[("-3", r"\sqrt[3]{-27}"), (r"-\sqrt[5]{7}", r"\sqrt[5]{-7}"), ("9", "(-27)^{2/3}")],
        different=[("3", r"\sqrt[3]{-27}"), ("-2", r"\sqrt[4]{-16}")],
    ),
    "rare words": Pairs(
        same=[("4", r"4 \text{ o'clock}"), ("4", r"\sim 4")],
        different=[("1", r"1 \text{ googol}"), ("6", r"6 \text{ myriads}"), ("4", r"5 \sim 4")],
    ),
    "large values": Pairs(
        same=[("10^{20}", "1" + "0" * 20)],
        different=[("10^{80}", "10^{80} + 1"), ("1000000.5", "1000001")],
    ),
    "decimals": Pairs(
        same=[
            (r"\frac{2}{3}", "0.66666667"),
            (r"\sqrt{2}", "1.41421356"),
            (r"\frac{333}{4096}", "0.08129883"),
            (r"0.1\overline{6}", r"\frac16"),
        ],
        different=[
            (r"\frac{2}{3}", "0.67"),
            (r"\frac{2}{3}", "0.66666"),
            (r"0.\overline{3}", "0.3"),
            ("6", "6.0000001"),
        ],
    ),
    "bare LaTeX": Pairs(
        same=[(r"2\sqrt{2}", r"\sqrt{8}"), ("2^{10}", "1024"), (r"\dfrac{x}{2}", r"\frac12 x"), ("5!", "120")],
        different=[
            (r"2\sqrt{7}", "2"),
            ("2^{10}", "2"),
            ("3+4i", "3"),
            (r"\rightarrow", r"\leftarrow"),
            ("4", r"\frac{}"),
        ],
    ),
    "plain text": Pairs(
        same=[
            (r"2\pi", "2 pi"),
            (r"\frac{\pi}{4}", "π/4"),
            (r"3\sqrt{2}", "3√2"),
            (r"(1,\infty)", "(1, ∞)"),
            ("x^2", "x**2"),
            (r"45^\circ", "45°"),
            ("\u2212\uff13", "-3"),
            (r"\frac{5}{2}", "2 1/2"),
        ],
        different=[(r"2\pi", "pi"), (r"\frac{21}{2}", "2 1/2"), ("10", "1 0")],
    ),
    "lists with dots": Pairs(
        same=[(r"1, 3, \ldots, n", r"1,3,\dots,n"), (r"\{1, 3, \ldots, 2n-1\}", "1, 3, ..., -1+2n")],
        different=[(r"1, 3, \ldots, n", r"1, 2, \ldots, n"), (r"1, \ldots, n", "n"), (r"1+\cdots+n", r"2+\cdots+n")],
    ),
    "numbers as golds": Pairs(
        same=[(4.0, "4"), (np.float32(0.5), r"\frac12"), (1e-07, "10^{-7}"), (0, "0")],
        different=[(4.0, "40")],
    ),
    "thousands": Pairs(
        same=[("12,500", "12500"), (r"1,\!250,\!000", "1{,}250{,}000"), ("2500.5", r"2\,500.5"), ("1800", r"\$1,800")],
        different=[("12,500", "12"), ("12,500", "500"), ("12,500", "12.5")],
    ),
    "several answers": Pairs(
        same=[("$3$,$5$", "5, 3"), ([r"$\frac12$", "$2$"], "2, 0.5"), ("(1, 2]", r"\left(1,2\right]")],
        different=[
            ("$3$,$5$", "3"),
            ("3", "3, 5"),
            ("3", r"3 \text{ or } 5"),
            ("(1, 2]", "[1, 2]"),
            ("(1,2,3)", "(3,2,1)"),
        ],
    ),
    "units, bases and times": Pairs(
        same=[("18", r"18 \text{ dollars}"), (r"25\%", "25"), ("7", "x = 7"), ("31_4", "31"), ("31_4", "31_{4}")],
        different=[("31_4", "31_5"), (r"9\text{ m}^2", r"9\text{ m}^3"), (r"2\text{ a.m.}", r"2 \text{ PM}")],
    ),
    "spacing": Pairs(
        same=[(r"\begin{pmatrix} 1/2 \\ 3 \end{pmatrix}", r"\begin{pmatrix}0.5\\3\end{pmatrix}"), ("7", r"\log_2 128")],
        different=[(r"\begin{pmatrix} 1 \\ 3 \end{pmatrix}", r"\begin{pmatrix} 3 \\ 1 \end{pmatrix}")],
    ),
    "golds as people write them": Pairs(
        same=[(r"0.25 = 25\%", r"\frac14"), (r"\frac{1}{2} + \frac{3}{2} i.", "0.5 + 1.5i")],
        different=[(r"0.25 = 25\%", r"0.25 = 26\%"), (r"\frac{1}{2} + \frac{3}{2} i.", r"\frac{3}{2}")],
    ),
    "complex numbers": Pairs(
        same=[
            ("1+2i", "2 i + 1"),
            ("1+2i", "z = 1 + 2 i"),
            ("i, -i", r"\pm i"),
            ("-1", "i^2"),
            ("2i, 1 + i", "1+i, 2 i"),
        ],
        different=[("1+2i", "1 - 2 i"), ("2i", "2"), ("(1, i)", "(i, 1)")],
    ),
    "subscripts": Pairs(
        same=[("2E_1", "E_1 + E_1")],
        different=[("I_1", "I_2"), (r"\frac12 E_1 + \frac12 E_2", r"E_1 + \frac12 E_2")],
    ),
    "hedges": Pairs(
        same=[("6", r"6 \text{ or } 6.0"), ("6", r"\approx 6"), ("6", r"\text{about } 6")],
        different=[
            *(
                ("6", rf"6 \text{{ {words}}}")
                for words in ("or 7", "(perhaps 7)", "or less", "at most", "to 7", "或 7")
            ),
            *(("6", answer) for answer in ("6?", "6+", r"\pm 6", r"6 \pm 1", r"\le 6", "6, 6", r"6 \sim 7", "[6, 7]")),
            ("6", r"\text{not } 6"),
            ("6", r"6 \text{ apples, probably}"),
            ("C", r"C \text{ or D}"),
            (r"(0,\infty)", r"(0,\infty) \text{ or } 7"),
        ],
    ),
    "hidden text": Pairs(
        same=[("6", r"\boxed{6}"), ("6", r"\color{blue}{6}"), ("6", r"\phantom{-}6"), ("6", r"{\Large \bf 6}")],
        different=[
            *(("6", answer) for answer in (r"\phantom{6}", r"6\phantom{7}", r"\cancel{7}6", r"6 \color{white}{7}")),
            *(
                ("6", answer)
                for answer in (r"\overset{7}{6}", "6_x", "6^T", "6'", "6|_{x=7}", r"7 \text{ or } \boxed{6}")
            ),
        ],
    ),
    "chains of equals signs": Pairs(
        same=[
            *(("6", answer) for answer in ("n = 2 + 4 = 6", "6 = n", "f(2) = 6", "AB = 6", r"\text{Area} = 6")),
            ("6", r"6 \text{ when } k = 2"),
            (r"\frac{20}{3}", r"\frac{20}{3} \approx 6.67"),
            ("6.67", r"\frac{20}{3} \approx 6.67"),
            (r"g_{\min} = 6", "6"),
            ("6", r"V_{\max} = 6"),
        ],
        different=[
            *(("6", answer) for answer in ("7 = 6", "6 = 7", "n = 7 = 6", r"7 \approx 6", r"6.4 \approx 6", "n^2 = 6")),
            *(("6", answer) for answer in ("x + y = 6", "|x| = 6", r"x = 7 \quad y = 6", r"2 \text{ when } k = 6")),
            ("6", r"6 = 600\% = 6\%"),
            ("6", r"6 \text{ if } k = 2"),
            ("0", "3x + y - 1 = 0"),
            ("x = 6", "y = 6"),
            ("x = 6", "2x = 12"),
            (r"g_{\min} = 6", r"g_{\max} = 6"),
        ],
    ),
    "equations and inequalities": Pairs(
        same=[
            ("y = 3x + 1", "3x - y + 1 = 0"),
            ("x^2 + 2 = 0", "3x^2 = -6"),
            (r"a^2 \le 2b", r"2b \ge a^2"),
            ("f(1) < f(3) < f(2)", "f(2) > f(3) > f(1)"),
        ],
        different=[("x^2 + 2 = 0", "x^2 + 3 = 0"), ("y = 3x + 1", "0 = 0"), (r"a \le 2b", r"-a \le -2b")],
    ),
    "inequalities and intervals": Pairs(
        same=[
            (r"(-\infty, 3]", r"x \leq 3"),
            ("[1, 6)", r"6 > t \ge 1"),
            ("(1, 6)", r"x > 1 \text{ and } x < 6"),
            (r"(-\infty, 2) \cup (6, \infty)", r"x > 6 \text{ or } x < 2"),
            (r"(-\infty, 2) \cup (2, \infty)", r"x \neq 2"),
            (r"x \geq 2", r"\{x \mid 2 \le x\}"),
            (r"\mathbb{R}", r"(-\infty, +\infty)"),
        ],
        different=[
            (r"(-\infty, 3]", "x < 3"),
            (r"x \ge 2", "2"),
            (r"x \ge 2", r"y \ge 2"),
            (r"x < 2 \text{ or } x > 6", r"x < 2 \text{ and } x > 6"),
            (r"x < 2 \text{ and } x > 6", r"x < 2 \text{ or } x > 6"),
            (r"(-\infty, 2) \cup (6, \infty)", "6 < x < 2"),
        ],
    ),
    "variables that look like units": Pairs(
        same=[("3a + m", "m + 3a"), ("2 - 5t", "-5t + 2"), ("6", "6 cm"), ("6", r"6\,\mathrm{m}"), ("n^2+n", "n(n+1)")],
        different=[
            *((f"6{letters}", "6") for letters in ("m", "h", "s", " t", "d", "ab", "mg")),
            *(("6", f"6{letters}") for letters in ("m", "h", " s", r"\mathrm{x}")),
            ("4 + 2t", "6"),
            ("a + 2cm", "a + 2"),
            (r"\pi r^2 h", r"\pi r^2"),
        ],
    ),
    "the case and the marks of variables": Pairs(
        same=[("A - a", "-a + A"), (r"\frac{GMm}{r}", "GmM/r")],
        different=[
            ("A - a", "a - A"),
            ("A - a", "0"),
            (r"\frac{B}{b}", "1"),
            (r"\gamma", r"\Gamma"),
            ("g(t)", "g'(t)"),
        ],
    ),
    "upright e and i": Pairs(
        same=[("1+4i", r"1+4\mathrm{i}"), ("3e^2", r"3\text{e}^2"), (r"\frac{5}{e}", r"5\mathrm{e}^{-1}")],
        different=[("4", r"4\mathrm{i}"), ("5", r"1+4\mathrm{i}"), ("3", r"3\mathrm{e}^2")],
    ),
    "words that carry meaning": Pairs(
        same=[
            ("6000000", r"\$6 \text{ million}"),
            (r"6 \text{ thousand}", "6,000"),
            (r"6\% \text{ increase}", r"6 \text{ percent increase}"),
            (r"1 \text{ hour } 6 \text{ minutes}", r"1 \text{ hr } 6 \text{ min}"),
            (r"\text{Friday}", "friday"),
            ("6", r"\text{six}"),
        ],
        different=[
            *(
                ("6", rf"6 \text{{ {word}}}")
                for word in ("billion", "dozen", "fifths", "squared", "degrees below zero")
            ),
            (r"6 \text{ m north}", r"6 \text{ m south}"),
            (r"6\% \text{ increase}", r"6\%"),
            (r"1 \text{ hour } 6 \text{ minutes}", r"1 \text{ hour } 7 \text{ minutes}"),
            (r"k \text{ is even}", "k"),
            (r"k \text{ is even}", r"k \text{ is odd}"),
            ("west", "stew"),
            ("BCA", "CAB"),
        ],
    ),
    "units that agree or conflict": Pairs(
        same=[
            *(("6", answer) for answer in ("€6", "6 £", "6 red marbles", r"6 \text{ more cups of tea}", r"6^\circ C")),
            (r"6 \text{ cm}^2", r"6 \text{ square centimetres}"),
            (r"6 \text{ mph}", "6 miles per hour"),
            (r"\$6", r"6 \text{ dollars a day}"),
        ],
        different=[
            (r"6 \text{ kg}", r"6 \text{ g}"),
            (r"6 \text{ m/s}", r"6 \text{ s/m}"),
            (r"6 \text{ mW}", r"6 \text{ MW}"),
            (r"6 \text{ cats}", r"6 \text{ dogs}"),
            (r"6^\circ C", r"6^\circ F"),
            (r"\$6", r"6 \text{ cents}"),
            (r"\$6", "€6"),
            ("6", r"\$6\text{K}"),
        ],
    ),
    "percent": Pairs(
        same=[(r"7.5\%", "7.5"), ("7.5", r"7.5\%"), (r"7.5\%", "0.075"), (r"16\frac{2}{3}\%", r"\frac16")],
        different=[(r"7.5\%", r"0.075\%"), (r"7.5\%", "750"), (r"7.5\%", r"7.5 \text{ cm}")],
    ),
    "tuples, sets and multiplicity": Pairs(
        same=[
            *(("(3, 6)", answer) for answer in ("y = 6, x = 3", "(x, y) = (3, 6)", r"\langle 3, 6 \rangle", "3, 6")),
            ("(3, 6)", r"3\begin{pmatrix} 1 \\ 2 \end{pmatrix}"),
            ("3, 6", r"x \in \{6, 3\}"),
            ("x = 3, y = 6", "(3, 6)"),
            (r"\pm 1 \pm i", "1+i, 1-i, -1+i, -1-i"),
            ("30,150", "30, 150"),
        ],
        different=[
            *(("(3, 6)", answer) for answer in (r"\{3, 6\}", "y = 3, x = 6", "(y, x) = (3, 6)", r"3 \text{ or } 6")),
            ("3, 6", "(3, 6)"),
            ("3, 3, 6", "3, 6, 6"),
            ("x = 3, y = 6", "6, 3"),
            ("x=1, y=2 or x=3, y=4", "x=1, y=4 or x=3, y=2"),
        ],
    ),
    "times and ratios": Pairs(
        same=[
            ("3:4", "6:8"),
            ("3:4", "0.75"),
            ("1:2:5", "2:4:10"),
            ("7 am", r"07:00 \text{ a.m.}"),
            ("4:20 PM", "4:20"),
        ],
        different=[("4:20 PM", "2:10 PM"), ("4:20", "1:5"), ("4:20", "0.2"), ("1:2:6", "1:3:4"), ("2:3:5", "2:5:3")],
    ),
    "numbers side by side": Pairs(
        same=[("12", "3(4)"), (r"\frac35", r"3\left(\frac15\right)"), ("12", r"2\binom{4}{2}"), ("3.2", r"3\frac15")],
        different=[("7", "3(4)"), ("7", r"3 \quad 4"), ("12", "3 4"), ("8", r"2\binom{4}{2}")],
    ),
    "a choice's letter": Pairs(
        same=[
            ("6", r"\textbf{(D)}\ 6"),
            ("D", r"\textbf{(D) } 6"),
            ("(D) 6", "D"),
            ("(D) 6", "6"),
            ("D", r"\text{(D)}"),
        ],
        different=[("6", "(C) 7 (D) 6"), ("D", "D) A) B)"), ("D", "(D) 6 or (A) 7"), ("(D) 6", "(A) 6"), ("D", "d")],
    ),
    "degrees": Pairs(
        same=[(r"\sqrt{3}", r"\tan 60^\circ"), (r"\cos 20^\circ", r"\sin 70°"), ("60", r"60^{\circ}")],
        different=[(r"\tan 60^\circ", r"\tan 60"), (r"60^\circ", r"60 \text{ radians}")],
    ),
    "whole solutions": Pairs(
        same=[("So 3 + 4 = <<3+4=7>>7.\n#### 7", "7"), (r"Hence it is $\boxed{\frac{1}{4}}$.", "0.25")],
        different=[("So 3 + 4 = <<3+4=7>>7.\n#### 7", "3")],
    ),
}


def accepts(gold, answer):
    return is_correct(rf"So \boxed{{{answer}}}.", gold)


@pytest.mark.parametrize("topic", PAIRS_BY_TOPIC)
def test_equal_answers_are_accepted_and_no_others(topic):
    pairs = PAIRS_BY_TOPIC[topic]
    assert [pair for pair in pairs.same if not accepts(*pair)] == []
    assert [pair for pair in pairs.different if accepts(*pair)] == []


def notations(digits, power):
    value = digits * Fraction(10) ** power
    return [
        f"{digits}e{power}",
        rf"{digits} \times 10^{{{power}}}",
        rf"\frac{{{value.numerator}}}{{{value.denominator}}}",
    ]


@settings(max_examples=60)
@given(st.integers(-99999, 99999).filter(bool), st.integers(-40, 40))
def test_a_number_is_itself_in_any_notation_and_no_other(digits, power):
    gold = f"{digits}e{power}"
    assert all(accepts(gold, answer) for answer in notations(digits, power))
    assert not any(accepts(gold, answer) for answer in notations(digits + 1, power))


@pytest.mark.parametrize(
    ("response", "verdict"),
    [
        (r"\boxed{3}, or rather \boxed{4}", True),
        (r"\boxed{4}, or rather \boxed{3}", False),
        (r"\boxed{4}, or rather \boxed{4", False),
        (r"<start-latent><latent><end-latent>\fbox{4}<|im_end|>", True),
        (r"\boxed 4.", True),
        (r"\boxed{}", False),
        ("4", False),
        (r"\boxed{3} or \boxed{4}", False),
        (r"$\boxed{3}$ $\boxed{4}$", False),
        (r"\boxed{4.0}, or \boxed{4}", True),
        (r"<think>\boxed{4}?</think> It is 3.", False),
        (r"<think>\boxed{4}", False),
        (r"\boxed{3}</think>\boxed{4}", True),
    ],
)
def test_the_last_box_counts(response, verdict):
    assert is_correct(response, "4") is verdict


def test_one_answer_may_stand_in_several_boxes():
    solution = r"They are $x = \boxed{3}$ and $y = \boxed{6}$."
    assert is_correct(solution, "(3, 6)")
    assert is_correct(solution, "6, 3")
    assert not is_correct(solution, "(6, 3)")
    assert accepts(solution, "3, 6")
    assert not accepts(solution, "6")


MISSING_GOLDS = [None, float("nan"), [], ["1", None], "#DIV/0!", "N/A"]
EMPTY_GOLDS = ["", " ", r"\boxed{}", "$$", r"\text{ }", "\u2014"]
UNREADABLE_GOLDS = [{"a": 1}, r"\frac{1}{", r"So \boxed{12", "3\ufffd", "She has three. Then she buys four more."]


@pytest.mark.parametrize("gold", MISSING_GOLDS + EMPTY_GOLDS + UNREADABLE_GOLDS, ids=repr)
def test_an_empty_or_unreadable_gold_is_never_matched(gold):
    with pytest.raises(HyReaError, match="empty or unreadable"):
        accepts(gold, gold)
