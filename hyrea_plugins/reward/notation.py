"""Rewrites the ways of writing an answer that math-verify misreads."""

import re
from fractions import Fraction
from unicodedata import normalize

DASHES = "\u2010\u2011\u2012\u2013\u2014\u2212\uff0d"  # what word processors and PDFs make of a minus
_FULL_WIDTH_CHARACTERS = [chr(code) for code in range(0xFF01, 0xFF5F)]
_PLAIN_CHARACTERS = str.maketrans(
    {
        **{char: normalize("NFKC", char) for char in _FULL_WIDTH_CHARACTERS},
        **dict.fromkeys(DASHES, "-"),
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
        "\N{PRIME}": "'",
        "∞": r"\infty ",
        "°": r"^\circ ",
        "·": r"\cdot ",
        "…": r"\dots ",
    }
)

# Each comment gives an example, before and after.
_SUPERSCRIPT = re.compile("[⁰¹²³⁴-⁹⁺⁻]+")  # 10⁻⁷ -> 10^{-7}
_FRACTION_CHARACTER = re.compile("[¼-¾⅐-⅞]")  # ½ -> \frac{1}{2}

_DOLLAR_OR_SIZING = re.compile(r"\\?\$|\\(?:left|right)(?![A-Za-z])")  # $\left(1, 2\right)$ -> (1, 2)
_SPACING = re.compile(r"(?:(?<!\\)\\[,;:! ]|[~\s])+")  # a\,~b -> a b, while a matrix's \\ stays
_SIZED_FRACTION = re.compile(r"\\[dt]frac")  # \dfrac -> \frac
_DOTS = re.compile(r"\\[lc]?dots[bc]?|\.\.\.")  # \ldots or ... -> \dots
_FINAL_PERIOD = re.compile(r"\. ?$")  # 1 + 2i. -> 1 + 2i, or the parser would give up and take the last number

_THOUSANDS_SEPARATOR = re.compile(  # 12{,}500 or 12 500 -> 12500
    r"""
    (?<= \d ) (?<! [_^] \d )      # after a digit that is not a subscript or a power, as in \log_2 128
    (?: \{,\} [ ]? | [ ] )
    (?= \d{3} (?! [\d/] ) )       # before exactly three digits that are not a numerator
    """,
    re.VERBOSE,
)
_MIXED_NUMBER = re.compile(r"(?<![\d._^])(\d+) (\d+)/(\d+)")  # 2 1/2 -> 2\frac{1}{2}
_E_NOTATION = re.compile(  # 4.5e-07 -> 4.5 \times 10^{-7}
    r"""
    (?<! [\w.] )
    (?P<mantissa> \d+ (?: \.\d* )? | \.\d+ )
    [eE] \+? (?P<sign> -? ) 0* (?P<exponent> \d+ )
    (?! [\w.] )
    """,
    re.VERBOSE,
)
_X_AS_TIMES = re.compile(r"(?<=\d) x (?=10\^)")  # 2 x 10^3 -> 2 \times 10^3
_REPEATING_DECIMAL = re.compile(  # 0.1\overline{6} -> \frac{1}{6}
    r"""
    (?<! \d ) (?P<whole> \d{0,50} ) \. (?P<fixed> \d{0,50} )
    \\ (?: overline | bar ) \{ (?P<repeating> \d{1,50} ) \}
    """,
    re.VERBOSE,
)

_PLAIN_PI = re.compile(r"(?<![\\A-Za-z])[pP]i(?![A-Za-z])")  # 2 pi -> 2 \pi
_NUMPY_PREFIX = re.compile(r"\bnp\.")  # np.arcsin -> \arcsin
_ROOT_CHARACTER = re.compile(r"√ ?(\d+|[A-Za-z]|\([^()]*\))")  # √2 -> \sqrt{2}
_SUBSCRIPTED_E = re.compile(r"(?<![\\A-Za-z])[eE]_")  # E_1 -> \Upsilon_1
_SUBSCRIPTED_I = re.compile(r"(?<![\\A-Za-z])I_")  # I_1 -> \iota_1


def tidy(text: str) -> str:
    """Rewrites an answer in LaTeX that math-verify reads as it was meant. Each step relies on those before it."""
    text = _rewrite_characters(text)
    text = _simplify_layout(text)
    text = _rewrite_numbers(text)
    text = _rewrite_symbols(text)
    return text.strip()


def _rewrite_characters(text: str) -> str:
    text = text.translate(_PLAIN_CHARACTERS)
    text = text.replace(r",\!", "")  # a thousands separator, as in 1,\!250
    text = _SUPERSCRIPT.sub(_superscript_to_latex, text)
    return _FRACTION_CHARACTER.sub(_fraction_character_to_latex, text)


def _simplify_layout(text: str) -> str:
    text = _DOLLAR_OR_SIZING.sub("", text)
    text = _SPACING.sub(" ", text)
    text = _SIZED_FRACTION.sub(r"\\frac", text)
    text = _DOTS.sub(r"\\dots", text)
    return _FINAL_PERIOD.sub("", text)


def _rewrite_numbers(text: str) -> str:
    text = _THOUSANDS_SEPARATOR.sub("", text)
    text = _MIXED_NUMBER.sub(r"\1\\frac{\2}{\3}", text)
    text = _E_NOTATION.sub(r"\g<mantissa> \\times 10^{\g<sign>\g<exponent>}", text)
    text = _X_AS_TIMES.sub(r" \\times ", text)
    return _REPEATING_DECIMAL.sub(_repeating_decimal_to_latex, text)


def _rewrite_symbols(text: str) -> str:
    text = _PLAIN_PI.sub(r"\\pi", text)
    text = _NUMPY_PREFIX.sub(r"\\", text)
    text = _ROOT_CHARACTER.sub(r"\\sqrt{\1}", text)
    text = text.replace("**", "^")
    # With a subscript these are variables, which the parser would take for Euler's number and the imaginary unit.
    text = _SUBSCRIPTED_E.sub(r"\\Upsilon_", text)
    return _SUBSCRIPTED_I.sub(r"\\iota_", text)


def _superscript_to_latex(match: re.Match[str]) -> str:
    exponent = normalize("NFKC", match[0]).translate(_PLAIN_CHARACTERS)
    return f"^{{{exponent}}}"


def _fraction_character_to_latex(match: re.Match[str]) -> str:
    numerator, denominator = normalize("NFKC", match[0]).split("\N{FRACTION SLASH}")
    return rf"\frac{{{numerator}}}{{{denominator}}}"


def _repeating_decimal_to_latex(match: re.Match[str]) -> str:
    whole, fixed, repeating = match.groups()
    fixed_part = Fraction(f"0{whole}.{fixed}0")
    nines = 10 ** len(repeating) - 1
    repeating_part = Fraction(int(repeating), nines * 10 ** len(fixed))
    value = fixed_part + repeating_part
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"
