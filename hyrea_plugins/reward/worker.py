"""The program in a grader's subprocess: a JSON list of arguments on each line in, and a JSON reply on each line out.

A reply is a verdict, null if memory ran out, or the text of an error. Past its deadline, the kernel ends the process.
"""

import gc
import json
import os
import resource
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any

import psutil

from .. import hook
from ..utils.user_functions import load_function

MEMORY_LIMIT = 1 << 30  # bytes, on top of what the imports take
WAITING_FACTOR = 6  # the deadline is in CPU time, so a busy machine fails no answer; a wait may be this much longer


def serve(seconds: float, name: str | None) -> None:
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what a library prints is not a reply
    for number in (signal.SIGINT, signal.SIGALRM, signal.SIGPROF):
        signal.signal(number, signal.SIG_DFL)  # which acts even in the middle of C code
    try:
        function = _load(name)
    except Exception as error:
        print(json.dumps(f"{type(error).__name__}: {error}"), file=replies)
        return
    limit, hard = psutil.Process().memory_info().vms + MEMORY_LIMIT, resource.getrlimit(resource.RLIMIT_AS)[1]
    resource.setrlimit(resource.RLIMIT_AS, (limit if hard == resource.RLIM_INFINITY else min(limit, hard), hard))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    print("true", file=replies)
    for line in requests:
        _set_deadline(seconds)
        reply = _reply(function, json.loads(line))
        _set_deadline(0)
        print(json.dumps(reply), file=replies)


def _load(name: str | None) -> Callable[..., Any]:
    if name is not None:
        return load_function(name, "hyrea.grader")
    gc.disable()  # sympy's import makes no garbage, and looking for some takes a fifth of its time
    from . import verdict

    hook.require("math-verify")
    verdict.check_parser()
    gc.freeze()
    gc.enable()
    return verdict.same_answer


def _set_deadline(seconds: float) -> None:
    signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.setitimer(signal.ITIMER_REAL, seconds * WAITING_FACTOR)


def _reply(function: Callable[..., Any], arguments: list[str]) -> bool | str | None:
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
