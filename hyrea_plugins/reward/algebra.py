"""Reads one expression with math-verify's parser, and compares two with its algebra.

That parser skips what it does not know, folds the case of letters, and adds numbers that stand side by side. So it is
shown only a closed list of commands, and a placeholder for each number and variable.
"""

import re
from functools import lru_cache

import sympy
from math_verify import parser, verify

from .notation import FUNCTIONS
from .plain_verdict import plain_number, spelling

_GREEK = (
    "(?:var)?(?i:alpha|beta|gamma|delta|epsilon|zeta|eta|theta|iota|kappa|lambda|mu|nu|xi|rho|sigma|tau|upsilon|phi|chi"
    "|psi|omega)|hbar|ell"
)
_ACCENTED = r"\\(?:d?dot|bar|overline|hat|vec|tilde)\{[\\A-Za-z ]+\}"
_LETTER = rf"(?:[A-Za-z]|\\text\{{[A-Za-z]\}}|\\(?:{_GREEK})(?![A-Za-z])|{_ACCENTED})"
_SUBSCRIPT = r"(?: ?_ ?(?:\{(?:[^{}]|\{[^{}]*\})*\}|\\text\{\w+\}|\\[A-Za-z]+|\d+|\w))"
VARIABLE = rf"{_LETTER}{_SUBSCRIPT}?'*"
DERIVATIVE = r"\\frac\{d(?:[^{}]|\{[^{}]*\})*\}\{d ?[a-z](?:\^\d|\^\{\d\})?\}"

_TOKEN = re.compile(
    "|".join(
        [
            r"(?P<number>(?<![_^])\d+ ?\\frac\{\d+\}\{[1-9]\d*\}|\d+\.?\d*|\.\d+)(?P<degrees> ?\^\\circ)?",
            # f(x+1), u(t) and I(0) are values of a function, while n(n+1) is a product.
            rf"(?P<variable>{DERIVATIVE}|[fg]'*\([^()]*\)|{VARIABLE}(?:\(\w\))?)",
            r"\\log ?_",
            rf"\\(?:{FUNCTIONS}|frac|binom|cdot|pi|infty|[lr]floor|[lr]ceil)(?![A-Za-z])",
            r"[-+*/^(){}\[\]|, ]|!(?!!)",
            r"(?P<unknown>.)",
        ]
    )
)
_ADJACENT_NUMBERS = re.compile(r"(?<![_^\d.])[\d.]+ [\d.]|\.\d*\.")
_DECIMAL = re.compile(r"-?\d*\.(?P<places>\d+)")
_CONSTANTS = {"e": sympy.E, "i": sympy.I}

_DIGITS = 60  # to which two numbers are evaluated
# A rounded decimal must agree to 6 places and to 5 significant digits, as far as a float can.
_ABSOLUTE_TOLERANCE = 5e-7
_RELATIVE_TOLERANCE = 1e-5
_FLOAT_PRECISION = 1e-14
_FLOAT_IN_FULL = re.compile(r"(?=.*\.)(?:\D*\d){15}")  # such as 0.30000000000000004
# Exact values must agree to 50 digits. From 1e40 on, too few of those come after the point, so algebra decides.
_EXACT_TOLERANCE = 1e-50
_TOO_LARGE_FOR_DIGITS = 1e40
_SAMPLE_TOLERANCE = 1e-9


@lru_cache(maxsize=4096)
def read_expression(text: str) -> sympy.Expr | None:
    """Returns the value of a tidy text, or None unless all of it is one well-defined expression."""
    if _ADJACENT_NUMBERS.search(text):
        return None
    values: dict[str, sympy.Expr] = {}
    shape = ""
    for token in _TOKEN.finditer(text):
        if token["unknown"]:
            return None
        if token["number"] or token["variable"]:
            placeholder = f"v{len(values)}"
            values[placeholder] = _token_value(token)
            shape += rf"\variable{{{placeholder}}}"
        else:
            shape += token[0]
    parsed = _parse(shape)
    if not isinstance(parsed, sympy.Expr):
        return None
    value = parsed.xreplace({symbol: values[symbol.name] for symbol in parsed.free_symbols}).doit()
    return None if value.has(sympy.nan, sympy.zoo) else _with_real_odd_roots(value)


def is_number(text: str) -> bool:
    """Whether a tidy text is an expression with no variable."""
    value = read_expression(text)
    return value is not None and bool(value.is_number)


def is_rounding(exact: str, rounded: str) -> bool:
    """Whether `rounded` is a decimal that is off by less than one in its last place."""
    decimal = _DECIMAL.fullmatch(rounded)
    value = read_expression(exact)
    if decimal is None or value is None or not value.is_number:
        return False
    return bool(abs(value - sympy.Rational(rounded)) * 10 ** len(decimal["places"]) < 1)


def same_expression(gold_text: str, answer_text: str) -> bool:
    """Whether both texts are expressions, and are equal."""
    gold = read_expression(gold_text)
    answer = read_expression(answer_text)
    if gold is None or answer is None:
        return False
    if gold == answer:
        return True
    if not (gold.is_number and answer.is_number):
        return not _differ_at_a_point(gold, answer) and _is_zero(gold - answer)
    may_be_rounded = "." in gold_text + answer_text
    if _has_finite_decimals(gold) and _has_finite_decimals(answer):  # 8.0000001 is no rounding of 8
        may_be_rounded = is_rounding(gold_text, answer_text) or bool(_FLOAT_IN_FULL.match(gold_text))
    return same_number(gold, answer, may_be_rounded)


def same_number(gold: sympy.Expr, answer: sympy.Expr, may_be_rounded: bool = False) -> bool:
    """Compares two numbers at any scale. math-verify rounds to 6 places, which makes all small values equal."""
    if gold.is_infinite or answer.is_infinite:
        return bool(gold == answer)
    gold_value = gold.evalf(_DIGITS)
    answer_value = answer.evalf(_DIGITS)
    difference = abs(gold_value - answer_value)
    magnitude = max(abs(gold_value), abs(answer_value))
    if may_be_rounded:
        tolerance = min(_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE * magnitude)
        return bool(difference <= max(tolerance, _FLOAT_PRECISION * magnitude))
    if difference <= _EXACT_TOLERANCE * magnitude:
        return bool(magnitude < _TOO_LARGE_FOR_DIGITS or _is_zero(gold - answer))
    # An expression that equals zero evaluates to rounding noise, which agrees with 0 in no digit.
    return 0 in (gold, answer) and _is_zero(gold - answer)


def constant_ratio(gold: sympy.Expr | None, answer: sympy.Expr | None) -> sympy.Expr | None:
    """Returns gold / answer, if both have variables and that is a number other than 0."""
    if gold is None or answer is None or not gold.free_symbols or gold.free_symbols != answer.free_symbols:
        return None
    ratio = sympy.simplify(gold / answer)
    return ratio if ratio.is_number and ratio.is_finite and ratio != 0 else None


def _token_value(token: re.Match[str]) -> sympy.Expr:
    if token["variable"]:
        name = spelling(token["variable"])
        return _CONSTANTS.get(name) or sympy.Symbol(name, real=True)
    number = sympy.Rational(plain_number(token["number"]) or token["number"])
    return number * sympy.pi / 180 if token["degrees"] else number


@lru_cache(maxsize=4096)
def _parse(shape: str) -> object:
    try:
        return parser.parse_latex_cached(shape)
    except (ImportError, MemoryError):
        raise
    except Exception:  # the parser's own errors have this class
        return None


def _with_real_odd_roots(value: sympy.Expr) -> sympy.Expr:
    """The cube root of -8 is -2 in a school problem, where sympy takes the complex one."""
    real_roots = {}
    for power in value.atoms(sympy.Pow):
        if power.base.is_negative and power.exp.is_Rational and power.exp.q % 2:
            real_roots[power] = sympy.Integer(-1) ** power.exp.p * (-power.base) ** power.exp
    return value.xreplace(real_roots)


def _has_finite_decimals(number: sympy.Expr) -> bool:
    return bool(number.is_Rational and pow(10, number.q.bit_length(), number.q) == 0)


def _differ_at_a_point(gold: sympy.Expr, answer: sympy.Expr) -> bool:
    """Tells most wrong answers at once. Simplifying their difference would take far longer."""
    variables = sorted(gold.free_symbols | answer.free_symbols, key=str)
    point = {variable: sympy.Float(1.37 + 0.59 * index, _DIGITS) for index, variable in enumerate(variables)}
    gold_value = gold.xreplace(point).evalf()
    difference = abs(gold_value - answer.xreplace(point).evalf())
    return bool(difference.is_Float and difference > _SAMPLE_TOLERANCE * (1 + abs(gold_value)))


def _is_zero(difference: sympy.Expr) -> bool:
    return bool(verify(difference, sympy.Integer(0), timeout_seconds=None, raise_on_error=True))
