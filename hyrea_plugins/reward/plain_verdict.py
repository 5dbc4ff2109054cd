"""Settles the pairs that need no algebra, which are most: the same text, or two plain numbers."""

import re
from fractions import Fraction

from .notation import WORD, without_word_marks

_SPACES_NOT_BETWEEN_DIGITS = re.compile(r"(?<![\d.]) +| +(?![\d.])")
_BRACED_SCRIPT = re.compile(r"(?<=[_^])\{(\w)\}(?![\d.])")  # x^{2} -> x^2
_NAMED_SUBSCRIPT = re.compile(r"_\{\\(max|min)\}")  # f_{\max} -> f_{max}
_CAPITALIZED_WORD = re.compile(r"(?<!\\)\b(?:[A-Z][a-z]{2,}|[A-Z]{3,}|N[oO])\b")  # but not a unit such as MW or MeV

_DECIMAL = re.compile(r"\d{1,200}\.?\d{0,200}|\.\d{1,200}")
_FRACTION = re.compile(r"(?:(?P<whole>\d{1,200}) ?)?\\frac\{(?P<top>\d{1,200})\}\{(?P<bottom>[1-9]\d{0,200})\}")
_SURELY_DIFFERENT = Fraction(1, 1000)  # a relative difference that no rounding explains


def plain_verdict(gold: str, answer: str) -> bool | None:
    """Returns whether the answers are the same, or None if that is not plain. Both have been through `tidy`."""
    if not gold or not answer:
        return False
    if same_text(gold, answer):
        return True
    gold_value = plain_number(gold)
    answer_value = plain_number(answer)
    if gold_value is None or answer_value is None:
        return None
    if gold_value == answer_value:
        return True
    may_be_rounded = "." in gold + answer and abs(gold_value - answer_value) < _SURELY_DIFFERENT * abs(gold_value)
    return None if may_be_rounded else False


def same_text(gold: str, answer: str) -> bool:
    """Whether they differ in nothing but spaces, fonts and the case of words. The case of a variable counts."""
    has_words = re.search(WORD, gold + answer) is not None
    return spelling(gold, has_words) == spelling(answer, has_words)


def spelling(text: str, has_words: bool = False) -> str:
    """The text without what `same_text` ignores."""
    if has_words:
        text = _CAPITALIZED_WORD.sub(lambda match: match[0].lower(), text)
    text = _SPACES_NOT_BETWEEN_DIGITS.sub("", without_word_marks(text))
    text = _NAMED_SUBSCRIPT.sub(r"_{\1}", text)
    return _BRACED_SCRIPT.sub(r"\1", text)


def plain_number(text: str) -> Fraction | None:
    """The value of an integer, a decimal, a fraction or a mixed number, and None for anything else."""
    sign = -1 if text.startswith("-") else 1
    text = text.removeprefix("-").lstrip()
    if _DECIMAL.fullmatch(text):
        return sign * Fraction(text)
    match = _FRACTION.fullmatch(text)
    if match is None:
        return None
    fraction = Fraction(int(match["top"]), int(match["bottom"]))
    if match["whole"] is None:
        return sign * fraction
    whole = int(match["whole"])
    return sign * (whole + fraction if fraction < 1 else whole * fraction)
