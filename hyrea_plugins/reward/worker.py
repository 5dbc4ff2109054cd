"""The program in a grader's subprocess: a JSON list of arguments on each line in, and a JSON reply on each line out.

The first line out is a `pool.Description` once the grader has loaded, or else the text of an error. Each later one is a
verdict or a score, null if memory ran out, or the text of an error. Past its deadline, the kernel ends the process.
"""

import gc
import json
import os
import resource
import signal
import sys
import traceback
from collections.abc import Callable
from typing import TextIO

from .. import hook
from ..errors import HyReaError
from .user_function import UserFunction

MEMORY_LIMIT = 1 << 30  # bytes, on top of what the imports take
# The deadline is in CPU time, so that a busy machine fails no answer. On the clock, a call may take this many times it.
WALL_CLOCK_FACTOR = 6

_STDIN, _STDOUT, _STDERR = range(3)


def serve(seconds: float, grader: str | None) -> None:
    """Answers requests until the pipe closes. `grader` names a user's function, and None stands for ours."""
    requests, replies = _take_over_pipes()
    for signal_number in (signal.SIGINT, signal.SIGALRM, signal.SIGPROF):
        signal.signal(signal_number, signal.SIG_DFL)  # the default handler acts even in the middle of C code
    try:
        function = _load_our_grader() if grader is None else UserFunction(grader)
    except Exception as error:
        cause = str(error) if isinstance(error, HyReaError) else f"{type(error).__name__}: {error}"
        print(json.dumps(cause), file=replies)
        return
    _limit_memory()
    print(json.dumps(_describe(function)), file=replies)
    for request in requests:
        _set_deadline(seconds)
        reply = _reply(function, json.loads(request))
        _set_deadline(0)
        print(json.dumps(reply), file=replies)


def _take_over_pipes() -> tuple[TextIO, TextIO]:
    """Returns stdin and stdout, and hides them from the grader, so that what a library prints is not a reply."""
    requests = os.fdopen(os.dup(_STDIN))
    replies = os.fdopen(os.dup(_STDOUT), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN)
    os.dup2(_STDERR, _STDOUT)
    # If a child of the grader kept the pipe open, the pool would not notice that this process had ended.
    os.register_at_fork(after_in_child=lambda: os.dup2(_STDIN, replies.fileno()))
    return requests, replies


def _describe(function: Callable[..., float]) -> dict[str, object]:
    if isinstance(function, UserFunction):
        return {"asks_for": function.asks_for, "fingerprint": function.fingerprint}
    return {"asks_for": [], "fingerprint": None}


def _load_our_grader() -> Callable[[str, str], bool]:
    gc.disable()  # sympy's import makes no garbage, and looking for some takes a fifth of its time
    from . import verdict

    hook.require("math-verify")
    verdict.check_parser()
    gc.freeze()
    gc.enable()
    return verdict.same_answer


def _limit_memory() -> None:
    limit = _virtual_memory_bytes() + MEMORY_LIMIT
    _, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
    if hard_limit != resource.RLIM_INFINITY:
        limit = min(limit, hard_limit)
    resource.setrlimit(resource.RLIMIT_AS, (limit, hard_limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash at the limit must leave no core dump


def _virtual_memory_bytes() -> int:
    """Asks the kernel directly, since importing psutil would slow the start of every subprocess."""
    with open("/proc/self/statm") as file:
        pages = int(file.read().split()[0])
    return pages * resource.getpagesize()


def _set_deadline(seconds: float) -> None:
    """Starts both timers. 0 stops them."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.setitimer(signal.ITIMER_REAL, seconds * WALL_CLOCK_FACTOR)


def _reply(function: Callable[..., float], arguments: list[object]) -> float | str | None:
    try:
        result = function(*arguments)
        return result if isinstance(result, float) else bool(result)
    except (MemoryError, RecursionError):
        return None
    except HyReaError as error:
        return str(error)
    except Exception:
        return traceback.format_exc()


if __name__ == "__main__":
    serve(*json.loads(sys.argv[1]))
