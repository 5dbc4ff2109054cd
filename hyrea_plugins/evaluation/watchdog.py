"""Ends vLLM's processes if this one is killed, since they would hold their GPUs for ever.

No code runs in a process that gets SIGKILL, so a small second process watches it. That is this file, as a script.
"""

import os
import select
import subprocess
import sys
from contextlib import suppress

import psutil

_POLL_SECONDS = 0.5
_GRACE_SECONDS = 5


class Watchdog:
    """Until `close`, every process that this one starts ends when this one does."""

    def __init__(self) -> None:
        spared_pids = [str(child.pid) for child in psutil.Process().children(recursive=True)]
        # As a script it imports none of the package. `run_path` keeps its folder off the path, where names could clash.
        code = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
        command = [sys.executable, "-c", code, __file__, str(os.getpid()), *spared_pids]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)

    def close(self) -> None:
        with self._process:
            self._process.kill()


def _watch(parent_pid: int, spared_pids: set[int]) -> None:
    """The parent's descendants are noted while it lives, since afterwards nothing shows whose they were."""
    descendants: set[psutil.Process] = set()
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while not select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:  # the pipe closes when the parent ends
            descendants.update(child for child in parent.children(recursive=True) if child.pid not in spared_pids)

    for process in descendants:
        with suppress(psutil.NoSuchProcess):  # psutil also raises this if another process has got the id since
            process.terminate()
    _, survivors = psutil.wait_procs(descendants, timeout=_GRACE_SECONDS)
    for process in survivors:
        with suppress(psutil.NoSuchProcess):
            process.kill()


if __name__ == "__main__":
    _watch(int(sys.argv[2]), {os.getpid(), *map(int, sys.argv[3:])})
