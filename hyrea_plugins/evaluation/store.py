"""Stores runs. A run is one model's responses to one benchmark under one set of settings, in a folder of its own."""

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
SUMMARY_FILE = "summary.json"
RESPONSES_FILE = "responses.jsonl"
_HASH_LENGTH = 16
_MAX_TITLE_LENGTH = 100


@dataclass(frozen=True)
class Result:
    """A graded response. It is one line of responses.jsonl, whose keys are these fields' names."""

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
    """The content of a run's folder."""

    folder: Path
    summary: dict[str, Any]
    results: dict[int, Result]  # by row

    def __post_init__(self) -> None:
        self._write_lock = threading.Lock()

    @property
    def problem_count(self) -> int:
        """How many results the run has when it is finished."""
        return self.summary["benchmark"]["problems"]

    def add(self, result: Result) -> None:
        """Appends the result to the run's file at once. Any thread may call this."""
        line = json.dumps(vars(result)) + "\n"
        with self._write_lock, (self.folder / RESPONSES_FILE).open("a") as file:
            file.write(line)
            self.results[result.row] = result

    def save_summary(self) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION, **self.summary}, indent=2) + "\n"
        write_atomically(self.folder / SUMMARY_FILE, lambda path: path.write_text(text))


def run_folder(output: Path, title: str, identity: object) -> Path:
    """The folder `TITLE-HASH` for a run, where the hash is that of `identity` as JSON.

    The title is only for people, so a run that was stored under another title is still found.
    """
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:_HASH_LENGTH]
    safe_title = re.sub(r"[^A-Za-z0-9]+", "-", title).strip("-")[-_MAX_TITLE_LENGTH:]
    new_folder = output / f"{safe_title}-{digest}"
    return next(output.glob(f"*-{digest}"), new_folder)


@contextmanager
def open_run(folder: Path, summary: dict[str, Any]) -> Iterator[Run]:
    """Creates or resumes a run, and locks its folder so that results can be added."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise HyReaError(f"Another process is writing to {folder}. Wait for it, or name another --output.") from None
    with lock:
        results = read_run(folder).results if (folder / SUMMARY_FILE).exists() else {}
        _drop_unfinished_line(folder / RESPONSES_FILE)
        run = Run(folder, summary, results)
        run.save_summary()
        yield run


def _drop_unfinished_line(path: Path) -> None:
    """A process that was killed may have written only a part of its last line."""
    with path.open("a+b") as file:
        file.seek(0)
        end_of_whole_lines = file.read().rfind(b"\n") + 1
        file.truncate(end_of_whole_lines)


def read_run(folder: Path) -> Run:
    """Reads a run, finished or not, and changes nothing in its folder."""
    with _reporting_damage(folder / SUMMARY_FILE):
        summary = json.loads((folder / SUMMARY_FILE).read_bytes())
        is_newer = summary.pop("format_version") > FORMAT_VERSION
    if is_newer:
        raise HyReaError(f"{folder} was written by a newer hyrea-plugins. Upgrade it.")
    return Run(folder, summary, _read_results(folder / RESPONSES_FILE))


def _read_results(path: Path) -> dict[int, Result]:
    if not path.exists():
        return {}
    *whole_lines, _unfinished_line = path.read_bytes().split(b"\n")
    with _reporting_damage(path):
        results = [Result(**json.loads(line)) for line in whole_lines]
        return {result.row: result for result in results}


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError) as error:
        raise HyReaError(f"{path} is damaged ({error}). Mend it, or delete its folder to evaluate again.") from error


def read_runs(output: Path) -> list[Run]:
    """The finished runs in an output folder, oldest first."""
    runs = [read_run(path.parent) for path in output.glob(f"*/{SUMMARY_FILE}")]
    finished = []
    for run in runs:
        if len(run.results) == run.problem_count:
            finished.append(run)
        else:
            print(f"Leaving out {run.folder}, which has {len(run.results)} responses so far.")
    if not finished:
        raise HyReaError(f"{output} holds no finished run of `hyrea eval`.")
    return sorted(finished, key=lambda run: run.summary["evaluated_at"])
