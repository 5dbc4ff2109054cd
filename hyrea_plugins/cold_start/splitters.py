"""Loads the function that splits a solution into steps: ours, or the one that `hyrea.splitter` names."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path

from ..errors import HyReaError
from ..utils.user_functions import load_function
from .steps import split_steps


@functools.cache
def load_splitter(name: str | None) -> Callable[[str], list[str]]:
    """Returns the splitter named `module:function` or `file.py:function`, with checks on its results. None is ours."""
    if name is None:
        return split_steps
    function = load_function(name, "hyrea.splitter")

    def split_and_check(solution: str) -> list[str]:
        steps = function(solution)
        if not isinstance(steps, list | tuple) or not all(isinstance(step, str) for step in steps):
            raise HyReaError(f"hyrea.splitter {name} must return a list of strings, got {steps!r:.80}.")
        if "".join(steps) != solution:
            raise HyReaError(
                f"The steps from hyrea.splitter {name} do not join back to the solution {solution[:60]!r}. Keep every "
                "character, separators too."
            )
        return list(steps)

    return split_and_check


def splitter_source(name: str | None) -> bytes:
    """Returns the text of the file that defines the splitter, so that caches can tell when it has been edited."""
    load_splitter.cache_clear()  # so that the splitter that runs is the one in this text
    function = split_steps if name is None else inspect.unwrap(load_function(name, "hyrea.splitter"))
    code = getattr(function, "__code__", None)
    if code is None or not Path(code.co_filename).is_file():
        raise HyReaError(f"hyrea.splitter {name} must be a function that is defined with `def` in a Python file.")
    return Path(code.co_filename).read_bytes()
