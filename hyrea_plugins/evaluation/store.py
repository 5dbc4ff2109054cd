"""A run is one model's responses to one benchmark under one set of settings, in a folder named after them all."""

import hashlib
import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import HyReaError
from ..utils.cache import write_atomically
from .traces import Position

FORMAT_VERSION = 1
SUMMARY, RESPONSES = "summary.json", "responses.jsonl"


@dataclass(frozen=True)
class Result:
    row: int  # of the benchmark's source, from 1
    question: str
    gold: str
    response: str  # with its markers
    correct: bool
    tokens: int  # every generated position, markers included
    switches: int
    cut_off: bool
    grader_timeout: bool
    trace: list[Position] | None


@dataclass
class Run:
    folder: Path
    summary: dict[str, Any]
    results: dict[int, Result]

    def __post_init__(self) -> None:
        self._writing = threading.Lock()

    def add(self, result: Result) -> None:
        line = json.dumps(vars(result)) + "\n"
        with self._writing, (self.folder / RESPONSES).open("a") as file:
            file.write(line)
            self.results[result.row] = result

    def save_summary(self) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION, **self.summary}, indent=2) + "\n"
        write_atomically(self.folder / SUMMARY, lambda path: path.write_text(text))


def folder_for(output: Path, title: str, identity: Any) -> Path:
    """The title is for people. A run that had another one is still found."""
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]
    name = re.sub(r"[^A-Za-z0-9]+", "-", title).strip("-")[-100:]
    return next(output.glob(f"*-{digest}"), output / f"{name}-{digest}")


@contextmanager
def open_run(folder: Path, summary: dict[str, Any]) -> Iterator[Run]:
    """For adding to. A last line that a kill has cut short is dropped."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise HyReaError(f"Another process is writing to {folder}. Wait for it, or name another --output.") from None
    with lock:
        run = Run(folder, summary, read_run(folder).results if (folder / SUMMARY).exists() else {})
        with (folder / RESPONSES).open("a+b") as file:
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)
        run.save_summary()
        yield run


def read_run(folder: Path) -> Run:
    where = folder / SUMMARY
    try:
        summary = json.loads(where.read_bytes())
        is_newer, results = summary.pop("format_version") > FORMAT_VERSION, {}
        where = folder / RESPONSES
        for line in where.read_bytes().split(b"\n")[:-1] if where.exists() and not is_newer else ():
            result = Result(**json.loads(line))
            results[result.row] = result
    except (ValueError, LookupError, TypeError) as error:
        raise HyReaError(f"{where} is damaged ({error}). Mend it, or delete its folder to evaluate again.") from error
    if is_newer:
        raise HyReaError(f"{folder} was written by a newer hyrea-plugins. Upgrade it.")
    return Run(folder, summary, results)


def read_runs(output: Path) -> list[Run]:
    """The finished ones, oldest first."""
    runs = [read_run(path.parent) for path in output.glob(f"*/{SUMMARY}")]
    finished = [run for run in runs if len(run.results) == run.summary["benchmark"]["problems"]]
    for run in runs:
        if run not in finished:
            print(f"Leaving out {run.folder}, which has {len(run.results)} responses so far.")
    if not finished:
        raise HyReaError(f"{output} holds no finished run of `hyrea eval`.")
    return sorted(finished, key=lambda run: run.summary["evaluated_at"])
