"""Grades a response, from any thread. Whatever is not plain from the text goes to a subprocess."""

import os
import threading
from functools import lru_cache

from ..errors import HyReaError
from . import pool
from .answers import MAX_ANSWER_LENGTH, boxed_answer, gold_answer
from .notation import tidy
from .plain_verdict import plain_verdict

GRADER_VERSION = 2  # stored beside verdicts; it goes up whenever a verdict may change
GRADER_SECONDS = 5.0  # CPU seconds for one comparison, from when a subprocess takes it up


def is_correct(response: str, gold: object) -> bool:
    """Whether the response's last `\\boxed{}` holds the gold answer. An answer that runs out of time is wrong."""
    return bool(grade(response, gold))


def grade(response: str, gold: object, *, seconds: float = GRADER_SECONDS) -> bool | None:
    """Returns the verdict of `is_correct`, or None if time or memory ran out."""
    expected = gold_answer(gold)
    answer = boxed_answer(response)
    if not expected:
        raise HyReaError(f"The gold answer {gold!r:.200} is empty or unreadable, so nothing can be graded against it.")
    if answer is None or len(answer) > MAX_ANSWER_LENGTH:
        return False
    if answer.replace(", ", ",") == expected.replace(", ", ","):  # also where 45,135 is a list and not a number
        return True
    expected = tidy(expected)
    answer = tidy(answer)
    verdict = plain_verdict(expected, answer)
    if verdict is not None:
        return verdict
    # A group's rollouts end together, and often alike. One thread compares, and the others then find it in the cache.
    with _lock_for_pair(os.getpid(), expected, answer):
        return _compare_in_subprocess(expected, answer, seconds)


@lru_cache(maxsize=1024)
def _lock_for_pair(pid: int, gold: str, answer: str) -> threading.Lock:
    """The process id is part of the key, since a forked child could inherit a lock that is held."""
    return threading.Lock()


@lru_cache(maxsize=16384)
def _compare_in_subprocess(gold: str, answer: str, seconds: float) -> bool | None:
    return pool.call(None, seconds, gold, answer)
