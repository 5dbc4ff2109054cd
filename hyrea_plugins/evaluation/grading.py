"""Scores responses, and scores stored ones again when their grader has changed."""

import hashlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import HyReaError
from ..reward.answers import gold_answer
from ..reward.grader import GRADER_SECONDS, GRADER_VERSION, grade
from ..reward.pool import MAX_PROCESSES
from ..reward.user_grader import UserGrader
from ..utils.user_functions import with_absolute_path
from .choice_prompts import is_choice_question
from .multiple_choice import is_correct_choice
from .results import Result
from .store import Columns, Run

BUILT_IN_GRADER = f"built-in {GRADER_VERSION}"
_FINGERPRINT_LENGTH = 12


@dataclass(frozen=True)
class Grading:
    """How one run's responses are scored: by a user's grader, or else by ours for math or for a choice."""

    user_grader: UserGrader | None = None  # from `load_user_grader`
    columns: Columns = field(default_factory=dict)

    @property
    def version(self) -> str:
        """Stored with each score. Scores of different versions are never shown together."""
        if self.user_grader is None:
            return BUILT_IN_GRADER
        fingerprint = str(self.user_grader.fingerprint)[:_FINGERPRINT_LENGTH]
        return f"{fingerprint}, {self.user_grader.seconds:g} s"

    def graded(self, result: Result) -> Result:
        """The result with this grader's score. A response whose grading runs out of time or memory gets 0."""
        if self.user_grader is None and not gold_answer(result.gold):  # only an earlier version could read it
            return result.with_score(self.version, None)
        score = self._score(result)
        return result.with_score(self.version, float(score or 0), grader_timeout=score is None)

    def _score(self, result: Result) -> float | None:
        if result.final_text is None:
            return 0.0
        if self.user_grader is not None:
            return self.user_grader.score(result.final_text, result.gold, result.question, self.columns[result.row])
        if is_choice_question(result.question):
            return is_correct_choice(result.final_text, result.gold, result.question)
        return grade(result.final_text, result.gold)

    def bring_up_to_date(self, run: Run) -> bool:
        """Grades, in memory, each response whose score is not from this version. Returns whether there were any."""
        stale = [result for result in run.samples.values() if result.grader != self.version]
        if not stale:
            return False
        print(f"Grading {len(stale):,} stored responses of {run.folder}.", flush=True)
        with ThreadPoolExecutor(MAX_PROCESSES) as threads:
            regraded = list(threads.map(self.graded, stale))
        run.samples.update({result.key: result for result in regraded})
        return True


def load_user_grader(name: str | None, seconds: float | None = None) -> UserGrader | None:
    """Checks the option `--grader`, and pins the grader, so that an edit cannot reach only a part of a run."""
    if name is None:
        if seconds is not None:
            raise HyReaError("--grader-seconds is the limit of your own grader, so it needs --grader.")
        return None
    return UserGrader(with_absolute_path(name), seconds or GRADER_SECONDS).pinned()


def describe_user_grader(grader: UserGrader) -> dict[str, object]:
    """The value of `user_grader` in a run's summary."""
    return {"name": grader.name, "seconds": grader.seconds, "file_hash": _hash_of_file(grader.name)}


def has_been_edited(description: Mapping[str, Any]) -> bool:
    """Whether a run's grader is still in its place, with other content. This runs none of its code."""
    return _hash_of_file(description["name"]) not in (None, description.get("file_hash"))


def _hash_of_file(grader_name: str) -> str | None:
    path = Path(grader_name.rpartition(":")[0])
    if path.suffix != ".py" or not path.is_file():
        return None
    return hashlib.sha256(path.read_bytes()).hexdigest()
