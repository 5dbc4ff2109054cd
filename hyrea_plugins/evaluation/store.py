"""Stores runs. A run is one model's responses to one benchmark under one set of settings, in a folder of its own."""

import hashlib
import json
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import HyReaError
from ..utils.cache import write_atomically
from .results import Key, Result, read_result

FORMAT_VERSION = 2
SUMMARY_FILE = "summary.json"
RESPONSES_FILE = "responses.jsonl"
COLUMNS_FILE = "columns.json"  # only under a user's grader
_HASH_LENGTH = 16
_MAX_TITLE_LENGTH = 100

_ADDED_IN_FORMAT_2 = {"samples": 1, "thinking_tags": None, "user_grader": None, "timing": None}
_SUMMARY_TYPES = {"label": str, "evaluated_at": str, "prompt": str, "samples": int}
_BENCHMARK_TYPES = {"name": str, "problems": int}

Columns = Mapping[int, Mapping[str, object]]  # each row's other columns, for a user's grader


class RunInUse(HyReaError):
    """Another process holds the run's lock."""


@dataclass
class Run:
    """The content of a run's folder."""

    folder: Path
    summary: dict[str, Any]
    samples: dict[Key, Result]

    def __post_init__(self) -> None:
        self._write_lock = threading.Lock()

    @property
    def results(self) -> dict[int, Result]:
        """Each row's first sample, which without `--samples` is its only one."""
        return {key.row: result for key, result in self.samples.items() if key.sample == 1}

    @property
    def problem_count(self) -> int:
        return self.summary["benchmark"]["problems"]

    @property
    def response_count(self) -> int:
        """How many responses the run has when it is finished."""
        return self.problem_count * self.summary["samples"]

    @property
    def graders(self) -> set[str | None]:
        """The versions of the graders that its scores are from. Only a run with exactly one can be shown."""
        return {result.grader for result in self.samples.values()}

    def add(self, result: Result) -> None:
        """Appends the result to the run's file at once. Any thread may call this."""
        line = _as_line(result)
        with self._write_lock, (self.folder / RESPONSES_FILE).open("a") as file:
            file.write(line)
            self.samples[result.key] = result

    def save_responses(self) -> None:
        """Replaces the run's file in one step, so that a kill leaves either all the old lines or all the new."""
        text = "".join(map(_as_line, self.samples.values()))
        write_atomically(self.folder / RESPONSES_FILE, lambda path: path.write_text(text))

    def save_summary(self) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION, **self.summary}, indent=2) + "\n"
        write_atomically(self.folder / SUMMARY_FILE, lambda path: path.write_text(text))

    def save_columns(self, columns: Columns) -> None:
        write_atomically(self.folder / COLUMNS_FILE, lambda path: path.write_text(json.dumps(columns)))

    def read_columns(self) -> Columns:
        with _reporting_damage(self.folder / COLUMNS_FILE):
            by_row = json.loads((self.folder / COLUMNS_FILE).read_bytes())
            return {key.row: by_row[str(key.row)] for key in self.samples}


def _as_line(result: Result) -> str:
    return json.dumps(vars(result)) + "\n"


def run_folder(output: Path, title: str, identity: object) -> Path:
    """The folder `TITLE-HASH` for a run, where the hash is that of `identity` as JSON.

    The title is only for people, so a run that was stored under another title is still found.
    """
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:_HASH_LENGTH]
    safe_title = re.sub(r"[^A-Za-z0-9]+", "-", title).strip("-")[-_MAX_TITLE_LENGTH:]
    new_folder = output / f"{safe_title}-{digest}"
    return next(output.glob(f"*-{digest}"), new_folder)


def stored_folders(output: Path) -> list[Path]:
    return sorted(path.parent for path in output.glob(f"*/{SUMMARY_FILE}"))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Whoever writes to a run's folder holds this."""
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise RunInUse(f"Another process is writing to {folder}. Wait for it, or name another --output.") from None
    with lock:
        yield


@contextmanager
def open_run(folder: Path, summary: dict[str, Any]) -> Iterator[Run]:
    """Creates or resumes a run, and locks its folder so that results can be added."""
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        run = Run(folder, {**_ADDED_IN_FORMAT_2, **summary}, {})
        if (folder / SUMMARY_FILE).exists():
            stored = read_run(folder)
            run.samples = stored.samples
            run.summary["timing"] = stored.summary["timing"]
        _drop_unfinished_line(folder / RESPONSES_FILE)
        run.save_summary()
        yield run


def _drop_unfinished_line(path: Path) -> None:
    """A process that was killed may have written only a part of its last line."""
    with path.open("a+b") as file:
        file.seek(0)
        end_of_whole_lines = file.read().rfind(b"\n") + 1
        file.truncate(end_of_whole_lines)


def read_run(folder: Path) -> Run:
    """Reads a run of either format, finished or not, and changes nothing in its folder."""
    summary = read_summary(folder)
    return Run(folder, summary, _read_results(folder / RESPONSES_FILE, summary["prompt"]))


def read_summary(folder: Path) -> dict[str, Any]:
    with _reporting_damage(folder / SUMMARY_FILE):
        summary = json.loads((folder / SUMMARY_FILE).read_bytes())
        if summary["format_version"] <= FORMAT_VERSION:
            del summary["format_version"]
            summary = {**summary, **{key: summary.get(key, value) for key, value in _ADDED_IN_FORMAT_2.items()}}
            _check_types(summary, _SUMMARY_TYPES)
            _check_types(summary["benchmark"], _BENCHMARK_TYPES)
            if summary["user_grader"] is not None:
                _check_types(summary["user_grader"], {"name": str, "seconds": float})
            if summary["timing"] is not None:
                _check_types(summary["timing"], {"responses_per_second": float, "latency": float, "conditions": dict})
            return summary
    raise HyReaError(f"{folder} was written by a newer hyrea-plugins. Upgrade it.")


def _check_types(values: Mapping[str, object], types: Mapping[str, type]) -> None:
    for key, expected_type in types.items():
        if not isinstance(values[key], expected_type):
            raise TypeError(f"{key} is {values[key]!r:.40}")


def _read_results(path: Path, prompt: str) -> dict[Key, Result]:
    if not path.exists():
        return {}
    *whole_lines, _unfinished_line = path.read_bytes().split(b"\n")
    with _reporting_damage(path):
        results = [read_result(json.loads(line), prompt) for line in whole_lines]
        return {result.key: result for result in results}


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise HyReaError(f"{path} is damaged ({cause}). Mend it, or delete its folder to evaluate again.") from error


def read_runs(output: Path) -> list[Run]:
    """The finished runs in an output folder, oldest first. Each of the others is named, with the reason."""
    finished = []
    for folder in stored_folders(output):
        try:
            run = read_run(folder)
        except (HyReaError, OSError) as error:
            print(f"Leaving out a run: {error}")
            continue
        if run.samples and len(run.samples) == run.response_count:
            finished.append(run)
        else:
            print(f"Leaving out {folder}, which has {len(run.samples)} of its {run.response_count} responses.")
    if not finished:
        raise HyReaError(f"{output} holds no finished run of `hyrea eval`.")
    return sorted(finished, key=lambda run: run.summary["evaluated_at"])
