"""Compares the values that are written with digits but are no expressions: ratios, times and numbers in a base."""

import math
import re
from itertools import pairwise

from .algebra import same_expression
from .brackets import split
from .plain_verdict import spelling

_CLOCK = re.compile(r"\d\d?(?::[0-5]\d){1,2}")
_IN_BASE = re.compile(r"(?P<digits>-?[A-F]*\d[\dA-F.]*)(?:_(?P<base>\d+|\{\d+\}))?")


def same_ratio(gold: str, answer: str) -> bool:
    """`2:4` is `1:2` and 1/2. A time such as `3:30`, which no one would leave unreduced as a ratio, is only itself."""
    if _is_time(gold) or _is_time(answer):
        return ":" in gold and ":" in answer and same_time(gold, answer)
    gold_quotients = _quotients(gold)
    answer_quotients = _quotients(answer)
    return len(gold_quotients) == len(answer_quotients) and all(map(same_expression, gold_quotients, answer_quotients))


def same_time(gold: str, answer: str) -> bool:
    """`9` is `09:00`."""
    return _clock_fields(gold) == _clock_fields(answer)


def same_in_base(gold: str, answer: str) -> bool:
    """The base of `31_4` may be left out, but must agree if both sides have one."""
    gold_number = _IN_BASE.fullmatch(spelling(gold))
    answer_number = _IN_BASE.fullmatch(spelling(answer))
    if not gold_number or not answer_number or gold_number["digits"] != answer_number["digits"]:
        return False
    bases = {int(number["base"].strip("{}")) for number in (gold_number, answer_number) if number["base"]}
    largest_digit = max(int(digit, 16) for digit in gold_number["digits"] if digit.isalnum())
    return len(bases) == 1 and largest_digit < bases.pop()


def _quotients(ratio: str) -> list[str]:
    terms, _ = split(ratio, ":")
    return [f"({first})/({second})" for first, second in pairwise(terms)] or terms


def _is_time(text: str) -> bool:
    text = spelling(text)
    return bool(_CLOCK.fullmatch(text)) and (":0" in text or math.gcd(*map(int, text.split(":"))) > 1)


def _clock_fields(text: str) -> list[str]:
    """Hours, minutes and seconds, without leading zeros."""
    fields = [field.lstrip("0") for field in spelling(text).split(":")]
    return fields + [""] * (3 - len(fields))
