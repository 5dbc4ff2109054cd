"""Lets a run take over responses from the other runs in its output folder, so that none is generated twice.

A run gets a folder of its own for another grader, other gold answers, or more problems or samples. None of those
changes how the model answers a question.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ..data.problems import Problem
from ..errors import HyReaError
from .store import Run, read_run, read_summary, stored_folders


def take_stored_responses(run: Run, problems: Mapping[int, Problem]) -> None:
    """Adds to the run, in memory and ungraded, the responses that it lacks and that a run beside it has."""
    if len(run.samples) == run.response_count:
        return
    for other in _runs_that_answer_alike(run):
        for key, result in other.samples.items():
            problem = problems.get(key.row)
            if problem and problem.question == result.question and key.sample <= run.summary["samples"]:
                run.samples.setdefault(key, result.ungraded(problem.gold))


def _runs_that_answer_alike(run: Run) -> Iterator[Run]:
    wanted = _what_decides_responses(run.summary)
    for folder in stored_folders(run.folder.parent):
        with suppress(HyReaError, OSError, LookupError, TypeError):  # `hyrea report` names a damaged run
            if folder != run.folder and _what_decides_responses(read_summary(folder)) == wanted:
                yield read_run(folder)


def _what_decides_responses(summary: Mapping[str, Any]) -> str:
    model = {**summary["model"], "name": None}
    versions = {**summary["versions"], "math-verify": None}
    parts = [model, versions, summary["settings"], summary["prompt"], summary["thinking_tags"]]
    return json.dumps(parts, sort_keys=True)
