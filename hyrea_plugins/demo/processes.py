"""Runs a command offline, and so that nothing it starts outlives it."""

import ctypes
import os
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_PR_SET_CHILD_SUBREAPER = 36


@contextmanager
def supervised(
    command: Sequence[str], log: Path, folder: Path, environment: Mapping[str, str]
) -> Iterator["subprocess.Popen[bytes]"]:
    """On leaving, kills every process that has been started below this one since entering.

    Ray's workers leave their process group and lose their parents, so this process adopts orphans meanwhile.
    """
    older = set(psutil.Process().children(recursive=True))
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        with log.open("wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output.fileno(), "stderr": subprocess.STDOUT}
            yield subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **streams)  # type: ignore[call-overload]
    finally:
        _kill_descendants(older)
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def offline_environment(scratch: str) -> dict[str, str]:
    """For a CPU run that downloads nothing, and keeps its caches and sockets in `scratch`."""
    folders = ("HF_HOME", "HYREA_CACHE", "RAY_TMPDIR", "TMPDIR", "VLLM_CACHE_ROOT")
    environment = {
        **os.environ,
        **dict.fromkeys(folders, scratch),
        "CUDA_VISIBLE_DEVICES": "",
        "HF_HUB_OFFLINE": "1",
        "HYREA_CPU_RANKS": "1",
        "HYREA_DEVICE": "cpu",
        "OMP_NUM_THREADS": str(min(4, len(os.sched_getaffinity(0)))),  # more only slows a model this small
        "PYTHONUNBUFFERED": "1",
        "RAY_DEDUP_LOGS": "0",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    }
    environment.pop("FORCE_TORCHRUN", None)
    return environment


def _kill_descendants(spared: set[psutil.Process]) -> None:
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        with suppress(KeyboardInterrupt):  # a second Ctrl-C must not leave the job half done
            if not (alive := set(psutil.Process().children(recursive=True)) - spared):
                return
            for process in alive:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(alive, timeout=1)
