"""A user's grading function as `worker.py` runs it: what it asks for, and what it may return."""

import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..errors import HyReaError
from ..utils.user_functions import load_function, with_absolute_path

_OPTIONAL_PARAMETERS = ("question", "columns")


class UserFunction:
    """Loads the function, and refuses one that cannot be called with what there is to give."""

    def __init__(self, name: str) -> None:
        modules_before = set(sys.modules)
        self._function = load_function(name, "hyrea.grader or --grader")
        self.asks_for = _optional_parameters(self._function)
        self.fingerprint = _fingerprint(name, imported_modules=set(sys.modules) - modules_before)

    def __call__(self, response: str, gold: str, question: str = "", columns: object = None) -> float:
        offered = {"question": question, "columns": columns}
        return _as_score(self._function(response, gold, **{name: offered[name] for name in self.asks_for}))


def _optional_parameters(function: Callable[..., object]) -> list[str]:
    """Which of `question` and `columns` the function names, besides the two parameters that it gets by position."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in functions have none
        return []
    try:
        filled = signature.bind_partial("response", "gold").arguments
        asked = [name for name in _OPTIONAL_PARAMETERS if name in signature.parameters and name not in filled]
        signature.bind("response", "gold", **dict.fromkeys(asked))
    except TypeError as error:
        raise HyReaError(
            f"Its parameters are {signature}: {error}. A grader takes the response and the gold answer, and then "
            "`question` or `columns` if it needs them. `columns` is a dict of the row's other columns."
        ) from error
    return asked


def _as_score(value: Any) -> float:
    try:
        if value in (True, False):  # also NumPy's and SymPy's
            return float(bool(value))
        if 0 < value < 1:
            return float(value)
    except (TypeError, ValueError, ArithmeticError):  # it is not one number
        pass
    raise HyReaError(f"It must return True or False, or a score from 0 to 1, but returned {value!r:.80}.")


def _fingerprint(name: str, imported_modules: Iterable[str]) -> str:
    """A hash of the function's name, its file, and the files that it imports from outside the installed libraries."""
    source, _, function_name = with_absolute_path(name).rpartition(":")
    own_file = source if source.endswith(".py") else _file_of(source)
    library_folders = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    imported_files = [_file_of(module) for module in sorted(imported_modules)]
    users_files = [file for file in imported_files if not file.startswith(library_folders)]

    digest = hashlib.sha256(function_name.encode())
    for file in (own_file, *users_files):
        if Path(file).is_file():
            digest.update(hashlib.sha256(Path(file).read_bytes()).digest())
    return digest.hexdigest()


def _file_of(module: str) -> str:
    """The file that an imported module came from, or "". Reading it runs no code of a lazy module."""
    return str(inspect.getattr_static(sys.modules.get(module), "__file__", None) or "")
