"""Times jobs against each other."""

import time
from collections.abc import Callable, Mapping

import torch

Job = Callable[[], object]


def best_seconds(jobs: Mapping[str, Job], repeats: int, warm_up: bool = True) -> dict[str, float]:
    """Returns each job's shortest time. The jobs take turns, so that a slow spell of the machine hits them alike."""
    if warm_up:
        for job in jobs.values():
            _time(job)
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(repeats):
        for name, job in jobs.items():
            seconds[name].append(_time(job))
    return {name: min(times) for name, times in seconds.items()}


def _time(job: Job) -> float:
    start = time.perf_counter()
    job()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start
