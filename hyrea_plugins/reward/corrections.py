"""Our corrections to math-verify: a stricter comparison of numbers, and the wrappers that the patch table names.

This module must not import math-verify, since the hook may load it in the middle of that import.
"""

from collections.abc import Callable
from typing import Any

import sympy

_DIGITS = 60  # to which both numbers are evaluated

# Where a decimal is involved, the two must agree to 6 places and to 5 significant digits, as far as a float can.
_ABSOLUTE_TOLERANCE = 5e-7
_RELATIVE_TOLERANCE = 1e-5
_FLOAT_PRECISION = 1e-14

# Exact values must agree to 50 digits. From 1e40 on, too few of those come after the point, so algebra decides.
_EXACT_TOLERANCE = 1e-50
_TOO_LARGE_FOR_DIGITS = 1e40


def is_number(value: object) -> bool:
    """Whether a parsed value is a finite number. Percentages are held unevaluated, and are left to math-verify."""
    if not isinstance(value, sympy.Expr) or value.has(sympy.UnevaluatedExpr):
        return False
    return bool(value.is_number and value.is_finite)


def same_number(gold: sympy.Expr, answer: sympy.Expr) -> bool:
    """Compares two numbers at any scale. math-verify rounds to 6 places, which makes all small values equal."""
    gold_value = gold.evalf(_DIGITS)
    answer_value = answer.evalf(_DIGITS)
    difference = abs(gold_value - answer_value)
    magnitude = max(abs(gold_value), abs(answer_value))
    if _has_decimal(gold, answer):
        tolerance = min(_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE * magnitude)
        return bool(difference <= max(tolerance, _FLOAT_PRECISION * magnitude))
    if difference <= _EXACT_TOLERANCE * magnitude:
        return bool(magnitude < _TOO_LARGE_FOR_DIGITS or sympy.simplify(gold - answer) == 0)
    # An expression that equals zero evaluates to rounding noise, which agrees with 0 in no digit.
    return bool(0 in (gold, answer) and sympy.simplify(gold - answer) == 0)


def compare_numbers_strictly(original: Callable[..., bool]) -> Callable[..., bool]:
    """Wraps `sympy_numeric_eq`, so that `same_number` also decides inside lists, intervals and equations."""

    def sympy_numeric_eq(gold: sympy.Basic, answer: sympy.Basic, *args: Any) -> bool:
        gold_value = gold
        answer_value = answer
        if isinstance(gold, sympy.Expr) and isinstance(answer, sympy.Expr) and _has_decimal(gold, answer):
            gold_value = gold.doit()  # a percentage becomes its value
            answer_value = answer.doit()
        if is_number(gold_value) and is_number(answer_value):
            return same_number(gold_value, answer_value)
        return original(gold, answer, *args)

    return sympy_numeric_eq


def add_missing_gamma_method(base: Any) -> type:
    """Subclasses the LaTeX parser's `AtomContext`, to give it a method that its build for antlr 4.9 lacks."""

    class AtomContext(base):
        FUNC_GAMMA = getattr(base, "FUNC_GAMMA", lambda self: None)

    return AtomContext


def _has_decimal(gold: sympy.Expr, answer: sympy.Expr) -> bool:
    return gold.has(sympy.Float) or answer.has(sympy.Float)
