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
    "large values": Pairs(
        same=[("10^{20}", "1" + "0" * 20)],
        different=[("10^{80}", "10^{80} + 1"), ("1000000.5", "1000001")],
    ),
    "decimals": Pairs(
        same=[(r"\frac{2}{3}", "0.66666667"), (r"\sqrt{2}", "1.41421356"), (r"0.1\overline{6}", r"\frac16")],
        different=[(r"\frac{2}{3}", "0.67"), (r"\frac{2}{3}", "0.66666"), (r"0.\overline{3}", "0.3")],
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
    ],
)
def test_the_last_box_counts(response, verdict):
    assert is_correct(response, "4") is verdict


MISSING_GOLDS = [None, float("nan"), [], ["1", None], "#DIV/0!", "N/A"]
EMPTY_GOLDS = ["", " ", r"\boxed{}", "$$", r"\text{ }", "\u2014"]
UNREADABLE_GOLDS = [{"a": 1}, r"\frac{1}{", r"So \boxed{12", "3\ufffd", "She has three. Then she buys four more."]


@pytest.mark.parametrize("gold", MISSING_GOLDS + EMPTY_GOLDS + UNREADABLE_GOLDS, ids=repr)
def test_an_empty_or_unreadable_gold_is_never_matched(gold):
    with pytest.raises(HyReaError, match="empty or unreadable"):
        accepts(gold, gold)
