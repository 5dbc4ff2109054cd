"""Compares two answers as text, which settles most pairs with no algebra, and sees the parts that math-verify drops."""

import re

_SPACES_NOT_BETWEEN_DIGITS = re.compile(r"(?<!\d) +| +(?!\d)")
_INTEGER = re.compile(r"0|-?[1-9][0-9]*")

# An answer may leave these qualifiers out, but they must agree if both sides have them.
_BASE = re.compile(r"\d_\{?(\d+)\}?$")  # the 4 of 31_4 or 31_{4}
_UNIT_POWER = re.compile(r"\\(?:text|mbox|mathrm)\{[^{}]*\}\^\{?(\d)\}?$")  # the 2 of 9\text{m}^2
_HALF_OF_DAY = re.compile(r"\d(?:\\text\{)?([ap])\.?m\.?\}?$", re.IGNORECASE)  # the p of 2\text{p.m.} or 2PM
_QUALIFIERS = (_BASE, _UNIT_POWER, _HALF_OF_DAY)


def plain_verdict(gold: str, answer: str) -> bool | None:
    """Returns whether the answers are the same, or None if it takes algebra. Both have been through `notation.tidy`."""
    gold = _SPACES_NOT_BETWEEN_DIGITS.sub("", gold)
    answer = _SPACES_NOT_BETWEEN_DIGITS.sub("", answer)
    if gold == answer:
        return True
    if _INTEGER.fullmatch(gold) and _INTEGER.fullmatch(answer):
        return False
    for qualifier in _QUALIFIERS:
        in_gold = qualifier.search(gold)
        in_answer = qualifier.search(answer)
        if in_gold and in_answer and in_gold[1].lower() != in_answer[1].lower():
            return False
    return None
