"""The program in a grader's subprocess: a JSON list of arguments on each line in, and a JSON reply on each line out.

The first line out is true once the grader has loaded, or else the text of an error. Each later one is a verdict, null
if memory ran out, or the text of an error. Past its deadline, the kernel ends the process.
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
from ..utils.user_functions import load_function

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
        function = _load_our_grader() if grader is None else load_function(grader, "hyrea.grader")
    except Exception as error:
        print(json.dumps(f"{type(error).__name__}: {error}"), file=replies)
        return
    _limit_memory()
    print(json.dumps(True), file=replies)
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
    return requests, replies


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


def _reply(function: Callable[..., object], arguments: list[str]) -> bool | str | None:
    try:
        verdict = function(*arguments)
        if verdict not in (True, False):
            return f"It must return True or False, but returned {verdict!r:.80}."
        return bool(verdict)
    except (MemoryError, RecursionError):
        return None
    except Exception:
        return traceback.format_exc()


if __name__ == "__main__":
    serve(*json.loads(sys.argv[1]))
