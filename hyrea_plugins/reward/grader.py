"""Grades a response, from any thread. Whatever is not plain from the text goes to a subprocess."""

import os
import threading
from functools import lru_cache

from ..errors import HyReaError
from . import pool
from .answers import MAX_ANSWER_LENGTH, boxed_answer, gold_answer
from .notation import plain_verdict, tidy

GRADER_SECONDS = 5.0  # CPU seconds for one comparison, from when a subprocess takes it up


def is_correct(response: str, gold: object) -> bool:
    """Whether the response's last `\\boxed{}` holds the gold answer. An answer that runs out of time is wrong."""
    return bool(grade(response, gold))


def grade(response: str, gold: object, grader: str | None = None, seconds: float = GRADER_SECONDS) -> bool | None:
    """As `is_correct`, but None when time or memory ran out. `grader` names a function to ask instead."""
    if grader is not None:
        return pool.call(grader, seconds, response, str(gold))
    expected, answer = gold_answer(gold), boxed_answer(response)
    if not expected:
        raise HyReaError(f"The gold answer {gold!r:.200} is empty or unreadable, so nothing can be graded against it.")
    if answer == expected:
        return True
    if answer is None or len(answer) > MAX_ANSWER_LENGTH:
        return False
    expected, answer = tidy(expected), tidy(answer)
    if (verdict := plain_verdict(expected, answer)) is not None:
        return verdict
    with _turn(os.getpid(), expected, answer):  # a group's rollouts end together, and often alike
        return _compare(expected, answer, seconds)


@lru_cache(maxsize=1 << 10)
def _turn(pid: int, gold: str, answer: str) -> threading.Lock:
    return threading.Lock()


@lru_cache(maxsize=1 << 14)
def _compare(gold: str, answer: str, seconds: float) -> bool | None:
    return pool.call(None, seconds, gold, answer)
