"""Decides whether two answers are the same. math-verify does the algebra.

This can take any amount of time and memory, so it runs only in the subprocesses of `pool.py`.
"""

import logging
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import sympy
from math_verify import LatexExtractionConfig, parse, verify

from .notation import plain_verdict


def same_answer(gold: str, answer: str) -> bool:
    """For tidy texts."""
    if (verdict := plain_verdict(gold, answer)) is not None:
        return verdict
    if r"\dots" in gold or r"\dots" in answer:  # math-verify would read one term of the list, and compare that
        first, second = (text.removeprefix(r"\{").removesuffix(r"\}").split(",") for text in (gold, answer))
        return len(first) == len(second) > 1 and all(map(same_answer, first, second))
    if "=" in gold and re.fullmatch(r"(?:[-\d. ={}/]|\\%|\\frac)+", gold):  # one number, written in several ways
        return all(any(same_answer(side, own) for side in gold.split("=")) for own in answer.split("="))
    try:
        golds, answers = _parse(gold), _parse(answer)
        if golds and answers and _is_number(golds[0]) and _is_number(answers[0]):
            return _same_number(golds[0], answers[0])
        return bool(verify(golds, answers, timeout_seconds=None, raise_on_error=True))
    except (ImportError, MemoryError):
        raise
    except Exception:  # sympy raises all kinds on nonsense, which is a wrong answer
        return False


@lru_cache(maxsize=4096)
def _parse(text: str) -> list[Any]:
    """Boxed, since math-verify takes only the first number from bare LaTeX."""
    found = parse(rf"\boxed{{{text}}}", [LatexExtractionConfig(boxed_match_priority=0)], parsing_timeout=None)
    return list(map(_with_imaginary_unit, found))


def _with_imaginary_unit(value: Any) -> Any:
    """The parser takes i for a variable, and for another one depending on the spaces around it."""
    symbols = getattr(value, "free_symbols", ())
    if all(each.name != "i" for each in symbols):
        return value
    return value.xreplace({each: sympy.I if each.name == "i" else sympy.Symbol(each.name) for each in symbols})


def _is_number(value: Any) -> bool:
    """Percentages are held unevaluated, and are left to math-verify."""
    if not isinstance(value, sympy.Expr) or value.has(sympy.UnevaluatedExpr):
        return False
    return bool(value.is_number and value.is_finite)


def _same_number(gold: Any, answer: Any) -> bool:
    """math-verify rounds to 6 decimals, which makes all small values equal. Here they need 5 digits to agree too."""
    first, second = gold.evalf(60), answer.evalf(60)
    gap, size = abs(first - second), max(abs(first), abs(second))
    if gold.has(sympy.Float) or answer.has(sympy.Float):
        return bool(gap <= max(min(5e-7, 1e-5 * size), 1e-14 * size))
    if gap <= 1e-50 * size:
        return bool(size < 1e40 or sympy.simplify(gold - answer) == 0)
    return bool(0 in (gold, answer) and sympy.simplify(gold - answer) == 0)  # a zero in disguise has no digits


def numeric_eq(stock: Callable[..., bool]) -> Callable[..., bool]:
    def equal(gold: Any, answer: Any, *args: Any) -> bool:
        pair = gold, answer
        if all(isinstance(each, sympy.Expr) for each in pair) and any(each.has(sympy.Float) for each in pair):
            gold, answer = gold.doit(), answer.doit()  # a percentage becomes its value
        return _same_number(gold, answer) if _is_number(gold) and _is_number(answer) else stock(*pair, *args)

    return equal


def atom_context(stock: Any) -> type:
    class AtomContext(stock):
        FUNC_GAMMA = getattr(stock, "FUNC_GAMMA", lambda _: None)

    return AtomContext


def check_parser() -> None:
    """math-verify turns its own faults, such as a wrong antlr version, into False."""
    logging.getLogger("math_verify").setLevel(logging.ERROR)
    if not (same_answer(r"\frac{1}{2}", "0.5") and same_answer(r"50\%", "0.5")):
        raise RuntimeError("math-verify cannot parse LaTeX here. Reinstall it, without its antlr extras.")
