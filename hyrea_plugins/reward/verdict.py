"""Decides whether two answers are the same. math-verify does the algebra.

This can take any amount of time and memory, so `grader.py` runs `serve` in a subprocess: one JSON pair per line in, one
verdict per line out.
"""

import json
import logging
import os
import re
import resource
import signal
import sys
from functools import lru_cache
from typing import Any

import psutil
import sympy
from latex2sympy2_extended.antlr_parser import PSParser  # noqa: F401  (the patch table reaches it here)
from math_verify import LatexExtractionConfig, parse, verify

MEMORY_LIMIT = 1 << 30  # bytes, on top of what the imports take
_E_NOTATION = re.compile(r"(?<![\w.])(\d+\.?\d*|\.\d+)[eE]([+-]?\d+)(?![\w.])")
_PLAIN_PI = re.compile(r"(?<![\\A-Za-z])pi(?![A-Za-z])")
_TYPOGRAPHY = {0x2212: "-", **{0xFF10 + digit: str(digit) for digit in range(10)}}  # minus sign, full-width digits
_DOLLAR = re.compile(r"\\?\$")
_DOTS = re.compile(r"\\[lc]?dots[bc]?|\.\.\.|…")
_SPACING = re.compile(r"\s+|\\[,;! ]|\\left|\\right")


def same_answer(gold: str, answer: str) -> bool:
    gold, answer = _tidy(gold), _tidy(answer)
    if _SPACING.sub("", gold) == _SPACING.sub("", answer):
        return True
    if r"\dots" in gold or r"\dots" in answer:
        return False  # math-verify would read one term of the list, and compare that
    golds, answers = _parse(gold), _parse(answer)
    if golds and answers and _is_number(golds[0]) and _is_number(answers[0]):
        return _same_number(golds[0], answers[0])
    return bool(verify(golds, answers, timeout_seconds=None))


def _tidy(text: str) -> str:
    text = text.translate(_TYPOGRAPHY)
    text = _E_NOTATION.sub(lambda match: rf"{match[1]} \times 10^{{{int(match[2])}}}", _DOLLAR.sub("", text))
    return _DOTS.sub(r"\\dots", _PLAIN_PI.sub(r"\\pi", text))


@lru_cache(maxsize=4096)
def _parse(text: str) -> list[Any]:
    """Boxed, since math-verify takes only the first number from bare LaTeX."""
    return parse(rf"\boxed{{{text}}}", [LatexExtractionConfig(boxed_match_priority=0)], parsing_timeout=None)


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


def atom_context(stock: Any) -> type:
    class AtomContext(stock):
        FUNC_GAMMA = getattr(stock, "FUNC_GAMMA", lambda _: None)

    return AtomContext


def serve(deadline: int) -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints is not a reply
    logging.getLogger("math_verify").setLevel(logging.ERROR)
    # math-verify turns its own faults, such as a wrong antlr version, into False.
    if not (same_answer(r"\frac{x}{2}", "0.5x") and same_answer(r"50\%", "0.5")):
        sys.exit("math-verify cannot parse LaTeX in this environment. Reinstall it, without its antlr extras.")
    limit = psutil.Process().memory_info().vms + MEMORY_LIMIT
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1]))
    print("ready", file=replies)
    for line in sys.stdin:
        signal.alarm(deadline)  # with no handler the kernel ends the process, even in the middle of C code
        try:
            verdict = same_answer(*json.loads(line))
        except Exception:  # sympy raises all kinds on nonsense, which is a wrong answer
            verdict = False
        signal.alarm(0)
        print(json.dumps(verdict), file=replies)
