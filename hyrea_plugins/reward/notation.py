"""Rewrites the ways of writing an answer that math-verify misreads, and compares the parts that it drops."""

import re
from collections.abc import Callable
from fractions import Fraction

_CHARACTERS = {
    **{0xFF10 + digit: str(digit) for digit in range(10)},  # full-width
    0x2212: "-",
    **str.maketrans({"∞": r"\infty ", "°": r"^\circ ", "²": "^2", "³": "^3", "…": r"\dots "}),
}


def _repeating(match: re.Match[str]) -> str:
    whole, fixed, period = match.groups()
    value = Fraction(f"0{whole}.{fixed}0") + Fraction(int(period), (10 ** len(period) - 1) * 10 ** len(fixed))
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


_REWRITES: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"\\?\$|\\(?:left|right)(?![A-Za-z])": "",
    r"(?:(?<!\\)\\[,;:! ]|[~\s])+": " ",
    r"\\[dt]frac": r"\\frac",
    r"\\[lc]?dots[bc]?|\.\.\.": r"\\dots",
    r"\. ?$": "",  # a sentence's end, at which the parser would give up and take the last number
    r"(?<=\d)(?<![_^]\d)(?:\{,\} ?| )(?=\d{3}(?![\d/]))": "",  # between thousands
    r"(?<![\d._^])(\d+) (\d+)/(\d+)": r"\1\\frac{\2}{\3}",  # a mixed number
    r"(?<![\w.])(\d+(?:\.\d*)?|\.\d+)[eE]\+?(-?)0*(\d+)(?![\w.])": r"\1 \\times 10^{\2\3}",
    r"(?<=\d) x (?=10\^)": r" \\times ",
    r"(?<!\d)(\d{0,50})\.(\d{0,50})\\(?:overline|bar)\{(\d{1,50})\}": _repeating,
    r"(?<![\\A-Za-z])[pP]i(?![A-Za-z])": r"\\pi",
    r"\bnp\.": r"\\",
    r"√ ?(\d+|[A-Za-z]|\([^()]*\))": r"\\sqrt{\1}",
    r"\*\*": "^",
    # With a subscript these are variables, which the parser would take for Euler's number and the imaginary unit.
    r"(?<![\\A-Za-z])[eE]_": r"\\Upsilon_",
    r"(?<![\\A-Za-z])I_": r"\\iota_",
}
_QUALIFIERS = (
    r"\d_\{?(\d+)\}?$",  # a base
    r"\\(?:text|mbox|mathrm)\{[^{}]*\}\^\{?(\d)\}?$",  # a unit's power
    r"(?i)\d(?:\\text\{)?([ap])\.?m\.?\}?$",  # half of the day
)


def tidy(text: str) -> str:
    text = text.translate(_CHARACTERS).replace(",\\!", "")
    for pattern, replacement in _REWRITES.items():
        text = re.sub(pattern, replacement, text)
    return text.strip()


def plain_verdict(gold: str, answer: str) -> bool | None:
    """For tidy texts. None if it takes algebra."""
    gold, answer = (re.sub(r"(?<!\d) +| +(?!\d)", "", text) for text in (gold, answer))
    if gold == answer:
        return True
    if all(re.fullmatch(r"0|-?[1-9][0-9]*", text) for text in (gold, answer)):
        return False
    for pattern in _QUALIFIERS:
        first, second = re.search(pattern, gold), re.search(pattern, answer)
        if first and second and first[1].lower() != second[1].lower():
            return False
    return None
