"""Loads a function that a recipe names, as `module:function` or `file.py:function`."""

import pkgutil
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import HyReaError


def load_function(name: str, option: str) -> Callable[..., Any]:
    """Imports the function. `option` is the recipe's option that named it, for error messages."""
    source, _, function_name = with_absolute_path(name).rpartition(":")
    if not source:
        raise HyReaError(f"{option} must be `module:function` or `file.py:function`, got {name!r}.")
    try:
        function = runpy.run_path(source)[function_name] if source.endswith(".py") else pkgutil.resolve_name(name)
    except (ImportError, AttributeError, KeyError, OSError, SyntaxError, ValueError) as error:
        raise HyReaError(f"Cannot load {option} {name}: {type(error).__name__}: {error}") from error
    if not callable(function):
        raise HyReaError(f"{option} {name} is not a function, but {function!r:.80}.")
    return function


def with_absolute_path(name: str) -> str:
    """Returns a name for the same function that holds in any working directory."""
    source, _, function_name = name.rpartition(":")
    if not source.endswith(".py"):
        return name
    return f"{Path(source).expanduser().absolute()}:{function_name}"
