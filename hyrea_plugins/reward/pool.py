"""Kept subprocesses that run a grading function for any thread, each call with a deadline and a memory cap."""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from queue import Empty, LifoQueue
from typing import Any

from ..errors import HyReaError

MAX_PROCESSES = min(8, len(os.sched_getaffinity(0)))
# The two deadlines, and C code that has met the memory cap or the end of its stack.
_LIMITS = (signal.SIGPROF, signal.SIGALRM, signal.SIGSEGV, signal.SIGABRT)
_pools: dict[tuple[Any, ...], "_Pool"] = {}


def call(name: str | None, seconds: float, *arguments: str) -> bool | None:
    """Of the named function, or else of `verdict.same_answer`. None if it ran out of time or memory."""
    return _pool(os.getpid(), name, seconds).call(arguments)


class GraderProcess:
    def __init__(self, name: str | None, seconds: float) -> None:
        self._command = [sys.executable, "-m", f"{__package__}.worker", json.dumps([seconds, name])]
        self._title = f"The grader {name}" if name else "The grader"
        self._process: Any = None
        atexit.register(self.stop)

    def start(self) -> None:
        self.stop()
        self._process = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        if (reply := self._ask(None)) is not True:
            status = self.stop()
            raise HyReaError(f"{self._title} could not start. {reply or f'Its process ended with status {status}.'}")

    def check(self) -> None:
        """Raises if the function cannot be loaded."""
        self.start()
        self.stop()

    def call(self, arguments: tuple[str, ...]) -> bool | None:
        if self._process is None or self._process.poll() is not None:
            self.start()
        reply = self._ask(json.dumps(arguments))
        if isinstance(reply, bool):
            return reply
        status = self.stop()  # also after a MemoryError, which can leave a library in any state
        if reply is None or (not reply and -status in _LIMITS):
            return None
        cause = reply or f"Its process ended with status {status}."
        raise HyReaError(f"{self._title} failed on {[text[-200:] for text in arguments]}. {cause}")

    def stop(self) -> int:
        process, self._process = self._process, None
        if process is None:
            return 0
        with suppress(BrokenPipeError), process:
            process.kill()
        return process.wait()

    def _ask(self, line: str | None) -> bool | str | None:
        """The empty text if the process has ended."""
        try:
            if line is not None:
                print(line, file=self._process.stdin, flush=True)
            if reply := self._process.stdout.readline():
                return json.loads(reply)
            self._process.wait()
            return ""
        except BaseException:  # a reply left unread would be taken for the next one
            self.stop()
            raise


class _Pool:
    """It grows while callers wait, by one process at a time: starting one costs as much as a hundred comparisons."""

    def __init__(self, name: str | None, seconds: float) -> None:
        self._unstarted = [GraderProcess(name, seconds) for _ in range(MAX_PROCESSES)]
        self._idle: LifoQueue[GraderProcess] = LifoQueue()  # the last one used has the warmest caches
        self._growing = threading.Lock()

    def call(self, arguments: tuple[str, ...]) -> bool | None:
        worker = None
        while worker is None:
            if self._idle.empty() and self._unstarted and self._growing.acquire(blocking=False):
                threading.Thread(target=self._grow, daemon=True).start()
            with suppress(Empty):
                worker = self._idle.get(timeout=1)
        try:
            return worker.call(arguments)
        finally:
            self._idle.put(worker)

    def _grow(self) -> None:
        with suppress(IndexError):
            worker = self._unstarted.pop()
            with suppress(Exception):  # its first caller starts it again, and gets the error
                worker.start()
            self._idle.put(worker)
        self._growing.release()


def _pool(*key: Any) -> _Pool:
    """A forked child gets a pool of its own."""
    return _pools.get(key) or _pools.setdefault(key, _Pool(*key[1:]))
