"""Rewrites the ways of writing an answer that math-verify misreads, and compares the parts that it drops."""

import re
from collections.abc import Callable
from fractions import Fraction
from unicodedata import normalize

DASHES = "\u2010\u2011\u2012\u2013\u2014\u2212\uff0d"  # what word processors and PDFs make of a minus
_CHARACTERS = {
    **{code: normalize("NFKC", chr(code)) for code in range(0xFF01, 0xFF5F)},  # full-width
    **dict.fromkeys(map(ord, DASHES), "-"),
    **dict.fromkeys((0x2019, 0x2032), "'"),  # a curly apostrophe, and a prime
    **str.maketrans({"∞": r"\infty ", "°": r"^\circ ", "·": r"\cdot ", "…": r"\dots "}),
}


def _repeating(match: re.Match[str]) -> str:
    whole, fixed, period = match.groups()
    value = Fraction(f"0{whole}.{fixed}0") + Fraction(int(period), (10 ** len(period) - 1) * 10 ** len(fixed))
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


def _plain(match: re.Match[str]) -> str:
    return normalize("NFKC", match[0]).translate(_CHARACTERS)


_REWRITES: dict[str, str | Callable[[re.Match[str]], str]] = {
    "[⁰¹²³⁴-⁹⁺⁻]+": lambda match: f"^{{{_plain(match)}}}",
    "[¼-¾⅐-⅞]": lambda match: r"\frac{{{}}}{{{}}}".format(*_plain(match).split("\N{FRACTION SLASH}")),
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
