"""Decides whether two answers are the same. math-verify does the algebra.

This can take any amount of time and memory, so it runs only in the subprocesses of `pool.py`.
"""

import logging
import re
from functools import lru_cache
from typing import TypeAlias

import sympy
from math_verify import LatexExtractionConfig, parse, verify

from .corrections import is_number, same_number
from .plain_verdict import plain_verdict

Parsed: TypeAlias = sympy.Basic | sympy.MatrixBase | str

_ONLY_NUMBERS_AND_EQUALS = re.compile(r"(?:[-\d. ={}/]|\\%|\\frac)+")  # \frac{1}{4} = 0.25 = 25\%


def same_answer(gold: str, answer: str) -> bool:
    """Whether the two mean the same. Both have been through `notation.tidy`."""
    verdict = plain_verdict(gold, answer)
    if verdict is not None:
        return verdict
    if r"\dots" in gold or r"\dots" in answer:
        return _same_terms(gold, answer)
    if "=" in gold and _ONLY_NUMBERS_AND_EQUALS.fullmatch(gold):
        return _is_among_forms(gold, answer)
    try:
        return _same_by_algebra(gold, answer)
    except (ImportError, MemoryError):
        raise
    except Exception:  # sympy raises all kinds on nonsense, which is a wrong answer
        return False


def check_parser() -> None:
    """Raises if math-verify does not work. It turns its own faults, such as a wrong antlr version, into False."""
    logging.getLogger("math_verify").setLevel(logging.ERROR)
    if not (same_answer(r"\frac{1}{2}", "0.5") and same_answer(r"50\%", "0.5")):
        raise RuntimeError("math-verify cannot parse LaTeX here. Reinstall it, without its antlr extras.")


def _same_terms(gold: str, answer: str) -> bool:
    """Compares lists with dots term by term. math-verify would read one term of each, and compare those."""
    gold_terms = _list_terms(gold)
    answer_terms = _list_terms(answer)
    if len(gold_terms) != len(answer_terms) or len(gold_terms) == 1:
        return False
    return all(map(same_answer, gold_terms, answer_terms))


def _list_terms(text: str) -> list[str]:
    return text.removeprefix(r"\{").removesuffix(r"\}").split(",")


def _is_among_forms(gold: str, answer: str) -> bool:
    """For a gold that writes one number in several forms: whether each of the answer's forms is one of them."""
    gold_forms = gold.split("=")
    return all(any(same_answer(gold_form, form) for gold_form in gold_forms) for form in answer.split("="))


def _same_by_algebra(gold: str, answer: str) -> bool:
    gold_readings = _parse(gold)
    answer_readings = _parse(answer)
    if _reads_as_number(gold_readings) and _reads_as_number(answer_readings):
        return same_number(gold_readings[0], answer_readings[0])
    return bool(verify(gold_readings, answer_readings, timeout_seconds=None, raise_on_error=True))


def _reads_as_number(readings: list[Parsed]) -> bool:
    return bool(readings) and is_number(readings[0])


@lru_cache(maxsize=4096)
def _parse(text: str) -> list[Parsed]:
    """Returns math-verify's readings of the text, the best one first."""
    boxed = rf"\boxed{{{text}}}"  # from bare LaTeX, math-verify would take only the first number
    readings = parse(boxed, [LatexExtractionConfig(boxed_match_priority=0)], parsing_timeout=None)
    return [_with_imaginary_unit(reading) for reading in readings]


def _with_imaginary_unit(value: Parsed) -> Parsed:
    """Makes i the imaginary unit. The parser takes it for a variable, which differs with the spaces around it."""
    symbols = getattr(value, "free_symbols", ())
    if isinstance(value, str) or not any(symbol.name == "i" for symbol in symbols):
        return value
    replacements = {symbol: sympy.I if symbol.name == "i" else sympy.Symbol(symbol.name) for symbol in symbols}
    return value.xreplace(replacements)
