"""Long-lived subprocesses that run a grading function for any thread, each call with a deadline and a memory cap.

Throughout, `grader` names a user's function, and None stands for ours, `verdict.same_answer`. `worker.py` is the other
end of the pipe.
"""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from queue import Empty, LifoQueue
from typing import TypedDict, overload

from ..errors import HyReaError

MAX_PROCESSES = min(8, len(os.sched_getaffinity(0)))

# What ends a process at one of its two deadlines, or when C code meets the memory cap or the end of its stack.
_LIMIT_SIGNALS = (signal.SIGPROF, signal.SIGALRM, signal.SIGSEGV, signal.SIGABRT)
_NO_REPLY = ""  # the process has ended
_QUOTED_LENGTH = 200  # characters from the end of the answer and of the gold, in an error message

_pools: dict[tuple[int, str | None, float, str | None], "_Pool"] = {}


class Description(TypedDict):
    """What a process says of the grader that it has loaded."""

    asks_for: list[str]  # which of `question` and `columns` a user's function takes
    fingerprint: str | None  # a hash of a user's source files


@overload
def call(grader: None, seconds: float, *arguments: object) -> bool | None: ...
@overload
def call(grader: str, seconds: float, *arguments: object, fingerprint: str | None = None) -> float | None: ...
def call(grader: str | None, seconds: float, *arguments: object, fingerprint: str | None = None) -> float | None:
    """Returns the grader's verdict or score for the JSON-safe arguments, or None if it ran out of time or memory.

    With a `fingerprint`, only processes that have loaded that version of a user's grader will answer.
    """
    key = (os.getpid(), grader, seconds, fingerprint)  # a forked child gets a pool of its own
    if key not in _pools:
        _pools.setdefault(key, _Pool(grader, seconds, fingerprint))  # another thread may have got here first
    return _pools[key].call(arguments)


class GraderProcess:
    """One subprocess, for one thread at a time. A call starts it if it is not running."""

    def __init__(self, grader: str | None, seconds: float, fingerprint: str | None = None) -> None:
        self._fingerprint = fingerprint
        self._command = [sys.executable, "-m", f"{__package__}.worker", json.dumps([seconds, grader])]
        self._title = f"The grader {grader}" if grader else "The grader"
        self._process: subprocess.Popen[str] | None = None
        self._owner_pid = os.getpid()
        atexit.register(self.stop)

    def start(self) -> Description:
        """Starts a new process, and waits until it has loaded the grader."""
        self.stop()
        # In a session of its own, it can be ended together with the programs that a user's grader has started.
        self._process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        reply = self._exchange(None)
        if not isinstance(reply, dict):
            status = self.stop()
            raise HyReaError(f"{self._title} could not start. {_describe_failure(reply, status)}")
        if self._fingerprint not in (None, reply["fingerprint"]):
            self.stop()
            raise HyReaError(f"{self._title} was edited while it was in use. Run the command again.")
        return reply

    def check(self) -> Description:
        """Loads the grader once, and raises if that fails."""
        description = self.start()
        self.stop()
        return description

    def call(self, arguments: tuple[object, ...]) -> float | None:
        """Returns the result, or None if time or memory ran out. Raises if the grader failed in any other way."""
        if self._process is None or self._process.poll() is not None:
            self.start()
        reply = self._exchange(json.dumps(arguments))
        if isinstance(reply, bool | float):
            return reply
        status = self.stop()  # also after a MemoryError, which can leave a library in any state
        was_killed_at_limit = reply == _NO_REPLY and -status in _LIMIT_SIGNALS
        if reply is None or was_killed_at_limit:
            return None
        quoted = [str(argument)[-_QUOTED_LENGTH:] for argument in arguments[:2]]
        raise HyReaError(f"{self._title} failed on {quoted}. {_describe_failure(reply, status)}")

    def stop(self) -> int:
        """Ends the process, and returns its exit status: minus the signal's number if a signal ended it."""
        process = self._process
        self._process = None
        if process is None or os.getpid() != self._owner_pid:  # a forked child leaves its parent's processes alone
            return 0
        with suppress(BrokenPipeError, ProcessLookupError), process:  # leaving the context closes the pipes
            os.killpg(process.pid, signal.SIGKILL)
        return process.wait()

    def _exchange(self, request: str | None) -> Description | float | str | None:
        """Sends the request, if there is one, and returns the next reply."""
        process = self._process
        assert process is not None
        assert process.stdout is not None
        try:
            if request is not None:
                print(request, file=process.stdin, flush=True)
            line = process.stdout.readline()
            if line:
                return json.loads(line)
            process.wait()
            return _NO_REPLY
        except BaseException:  # a reply left unread would be taken for the next one
            self.stop()
            raise


def _describe_failure(reply: object, status: int) -> str:
    return str(reply) if reply else f"Its process ended with status {status}."


class _Pool:
    """Lends each caller an idle process.

    It grows while callers wait, by one process at a time, since starting one costs as much as a hundred comparisons.
    """

    def __init__(self, grader: str | None, seconds: float, fingerprint: str | None) -> None:
        self._unstarted = [GraderProcess(grader, seconds, fingerprint) for _ in range(MAX_PROCESSES)]
        self._idle: LifoQueue[GraderProcess] = LifoQueue()  # the last one used has the warmest caches
        self._growth_lock = threading.Lock()

    def call(self, arguments: tuple[object, ...]) -> float | None:
        process = self._take_idle_process()
        try:
            return process.call(arguments)
        finally:
            self._idle.put(process)

    def _take_idle_process(self) -> GraderProcess:
        while True:
            if self._idle.empty() and self._unstarted and self._growth_lock.acquire(blocking=False):
                threading.Thread(target=self._grow, daemon=True).start()
            with suppress(Empty):
                return self._idle.get(timeout=1)

    def _grow(self) -> None:
        """Starts one more process, and releases the lock that the caller took."""
        if self._unstarted:
            process = self._unstarted.pop()
            with suppress(Exception):  # its first caller starts it again, and gets the error
                process.start()
            self._idle.put(process)
        self._growth_lock.release()
