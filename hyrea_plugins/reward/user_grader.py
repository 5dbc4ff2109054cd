"""A user's own grader, for GRPO and for evaluation. It runs in the subprocesses of `pool.py`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from . import pool


@dataclass(frozen=True)
class UserGrader:
    """Names a function `f(response, gold)` that returns a score from 0 to 1. True and false count as 1 and 0.

    If the function has further parameters named `question` or `columns`, it gets those too. The function is loaded only
    in subprocesses, so this object can be pickled.
    """

    name: str  # `module:function` or `file.py:function`
    seconds: float  # of CPU time for one response
    fingerprint: str | None = None  # see `pinned`

    def score(self, response: str, gold: str, question: str, columns: Mapping[str, object]) -> float | None:
        """The function's score, or None if time or memory ran out. Raises if the function failed in any other way.

        `columns` holds the row's other columns as JSON-safe values. It may be empty unless `wants_columns`.
        """
        return pool.call(self.name, self.seconds, response, gold, question, dict(columns), fingerprint=self.fingerprint)

    def check(self) -> None:
        """Raises if the function cannot be loaded, or has a parameter that nothing would fill."""
        _ = self._description

    @property
    def wants_columns(self) -> bool:
        """Whether the function asks for the row's other columns. Raises as `check` does."""
        return "columns" in self._description["asks_for"]

    def pinned(self) -> "UserGrader":
        """The same grader with a hash of its source files. It refuses to load them again if they have changed."""
        return replace(self, fingerprint=self._description["fingerprint"])

    @cached_property
    def _description(self) -> pool.Description:
        return pool.GraderProcess(self.name, self.seconds, self.fingerprint).check()
