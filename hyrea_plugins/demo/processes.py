"""Runs a command offline, and makes sure that nothing it starts outlives it."""

from __future__ import annotations

import ctypes
import os
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_PR_SET_CHILD_SUBREAPER = 36  # from Linux's prctl.h
_KILL_TIMEOUT_SECONDS = 30
_MAX_THREADS = 4  # more only slow a model this small
_SCRATCH_VARIABLES = ("HF_HOME", "HYREA_CACHE", "RAY_TMPDIR", "TMPDIR", "VLLM_CACHE_ROOT")


@contextmanager
def supervised(
    command: Sequence[str], log: Path, folder: Path, environment: Mapping[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a command in `folder`, with its output in `log`. On leaving, kills every new descendant of this process.

    Ray's workers leave their process group and lose their parents, so this process adopts orphans meanwhile.
    """
    earlier_descendants = _descendants()
    _adopt_orphans(True)
    try:
        with log.open("wb") as log_file:
            yield subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=subprocess.STDOUT,
            )
    finally:
        _kill_descendants(spared=earlier_descendants)
        _adopt_orphans(False)


def offline_environment(scratch: str) -> dict[str, str]:
    """The environment of a CPU run that downloads nothing, and keeps its caches and sockets in `scratch`."""
    environment = {
        **os.environ,
        **dict.fromkeys(_SCRATCH_VARIABLES, scratch),
        "CUDA_VISIBLE_DEVICES": "",
        "HF_HUB_OFFLINE": "1",
        "HYREA_CPU_RANKS": "1",
        "HYREA_DEVICE": "cpu",
        "OMP_NUM_THREADS": str(min(_MAX_THREADS, len(os.sched_getaffinity(0)))),
        "PYTHONUNBUFFERED": "1",
        "RAY_DEDUP_LOGS": "0",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    }
    environment.pop("FORCE_TORCHRUN", None)
    return environment


def _adopt_orphans(enabled: bool) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, int(enabled), 0, 0, 0)


def _descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


def _kill_descendants(spared: set[psutil.Process]) -> None:
    deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(KeyboardInterrupt):  # a second Ctrl-C must not leave the job half done
            alive = _descendants() - spared
            if not alive:
                return
            for process in alive:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(alive, timeout=1)
