"""Loads a function that a recipe names, as `module:function` or `file.py:function`."""

import pkgutil
import runpy
from pathlib import Path
from typing import Any

from ..errors import HyReaError


def load_function(name: str, option: str) -> Any:
    home, _, function = with_absolute_path(name).rpartition(":")
    if not home:
        raise HyReaError(f"{option} must be `module:function` or `file.py:function`, got {name!r}.")
    try:
        found = runpy.run_path(home)[function] if home.endswith(".py") else pkgutil.resolve_name(name)
    except (ImportError, AttributeError, KeyError, OSError, SyntaxError, ValueError) as error:
        raise HyReaError(f"Cannot load {option} {name}: {type(error).__name__}: {error}") from error
    if not callable(found):
        raise HyReaError(f"{option} {name} is not a function, but {found!r:.80}.")
    return found


def with_absolute_path(name: str) -> str:
    """The same function's name from any working directory."""
    home, _, function = name.rpartition(":")
    return f"{Path(home).expanduser().absolute()}:{function}" if home.endswith(".py") else name
