"""Grades answers from any thread, in kept subprocesses that have a deadline and a memory cap."""

import atexit
import json
import os
import re
import signal
import subprocess
import sys
from functools import lru_cache
from queue import LifoQueue

from ..errors import HyReaError
from .answers import boxed_answer, gold_answer

DEADLINE = 5  # seconds for one comparison, from when a subprocess takes it up
MAX_ANSWER_LENGTH = 4000  # characters
PROCESSES = min(8, os.cpu_count() or 1)
_PROGRAM = (
    f"from hyrea_plugins import hook; hook.install(); from {__package__} import verdict; verdict.serve({DEADLINE})"
)
_INTEGER = re.compile(r"0|-?[1-9][0-9]*")


def is_correct(response: str, gold: object) -> bool:
    """Whether the response's last `\\boxed{}` holds the gold answer. An answer that runs out of time is wrong."""
    return bool(grade(response, gold))


def grade(response: str, gold: object) -> bool | None:
    """As `is_correct`, but None when the comparison ran out of time."""
    expected, answer = gold_answer(gold), boxed_answer(response)
    if not expected:
        raise HyReaError(f"The gold answer {gold!r} is empty, so no response can be graded against it.")
    if answer == expected:
        return True
    if answer is None or len(answer) > MAX_ANSWER_LENGTH:
        return False
    if _INTEGER.fullmatch(expected) and _INTEGER.fullmatch(answer):
        return False
    return _compare(expected, answer)


class _Worker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        atexit.register(self.stop)

    def compare(self, gold: str, answer: str) -> bool | None:
        if self._process is None or self._process.poll() is not None:
            self._start()
        if reply := self._ask(json.dumps([gold, answer])):
            return bool(json.loads(reply))
        # The alarm is the deadline; a crash of this kind is C code that met the memory cap or the end of its stack.
        if -(status := self.stop()) in (signal.SIGALRM, signal.SIGSEGV, signal.SIGABRT):
            return None
        raise RuntimeError(f"The grader's subprocess ended with status {status} on the answer {answer!r}.")

    def stop(self) -> int:
        process, self._process = self._process, None
        if process is None:
            return 0
        with process:
            process.kill()
        return process.returncode

    def _start(self) -> None:
        self.stop()
        command = [sys.executable, "-c", _PROGRAM]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        if self._ask(None) != "ready\n":
            raise RuntimeError(f"The grader could not start (status {self.stop()}). Its error is printed above.")

    def _ask(self, line: str | None) -> str:
        assert self._process is not None
        assert self._process.stdout is not None
        try:
            if line is not None:
                print(line, file=self._process.stdin, flush=True)
            return self._process.stdout.readline()
        except BaseException:  # a reply left unread would be taken for the next one
            self.stop()
            raise


@lru_cache
def _workers(pid: int) -> "LifoQueue[_Worker]":
    """A forked child gets workers of its own. Last in, first out, so that a serial caller starts only one."""
    idle: LifoQueue[_Worker] = LifoQueue()
    for _ in range(PROCESSES):
        idle.put(_Worker())
    return idle


@lru_cache(maxsize=1 << 14)
def _compare(gold: str, answer: str) -> bool | None:
    idle = _workers(os.getpid())
    worker = idle.get()
    try:
        return worker.compare(gold, answer)
    finally:
        idle.put(worker)
