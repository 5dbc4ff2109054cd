"""Applies one row of the patch table, or checks that it holds."""

import dis
import inspect
import sys
from importlib import import_module

from ..errors import HyReaError
from .row import Patch, Row

# Nothing checks these packages' rows before a HyRea model decodes, so a wrapper that fails must be loud at once.
_NO_START_UP_CHECK = ("transformers", "peft")

_applied: set[Patch] = set()
_failures: dict[Patch, Exception] = {}
_our_subclasses: set[type] = set()


def apply_patch(patch: Patch) -> None:
    """Wraps the symbol, whose module has been imported.

    A symbol that has moved or cannot be wrapped is skipped, so that other people's jobs go on. `check_row` then stops
    a HyRea job.
    """
    owner, attribute = _find_owner(patch)
    if patch in _applied or not hasattr(owner, attribute):
        return
    original = getattr(owner, attribute)
    wrapper_module, _, wrapper_name = patch.wrapper.partition(":")
    try:
        replacement = getattr(import_module(wrapper_module), wrapper_name)(original)
    except Exception as error:
        if patch.module.partition(".")[0] in _NO_START_UP_CHECK:
            raise
        _failures[patch] = error
        return
    if isinstance(replacement, type) and "<locals>" in replacement.__qualname__:
        _take_name(replacement, original)
        _our_subclasses.add(replacement)
    setattr(owner, attribute, replacement)
    _applied.add(patch)


def check_row(row: Row, framework: str) -> None:
    """Imports the row's module, and raises unless its patch is in place or its symbol exists."""
    try:
        import_module(row.module)
    except ModuleNotFoundError as error:  # the module itself has moved, or it imports a package that is missing
        raise HyReaError(
            f"HyRea needs {row.target}, which is not there ({error}). Install a supported {framework}."
        ) from error
    if isinstance(row, Patch) and row in _failures:
        cause = _failures[row]
        raise HyReaError(f"HyRea could not wrap {row.target}: {cause!r}. Install hyrea-plugins again.") from cause
    holds = row in _applied if isinstance(row, Patch) else _exists(row)
    if not holds:
        raise HyReaError(f"HyRea needs {row.target}, which is not there. Install a supported {framework}.")


def _find_owner(row: Row) -> tuple[object, str]:
    """The module or class that holds the row's symbol, and the symbol's own name. The owner is None if it is gone."""
    owner: object = sys.modules.get(row.module)
    *path, attribute = row.symbol.split(".")
    for name in path:
        owner = getattr(owner, name, None)
    return owner, attribute


def _take_name(subclass: type, original: type) -> None:
    """Pickle finds a class by these names, and Ray pickles the trainers' classes."""
    subclass.__module__ = original.__module__
    subclass.__qualname__ = original.__qualname__
    subclass.__name__ = original.__name__


def _exists(row: Row) -> bool:
    owner, attribute = _find_owner(row)
    if not isinstance(owner, type):
        return hasattr(owner, attribute)
    # Our own subclass may stand in the class's place, and it has the attribute whatever the framework has.
    framework_classes = [base for base in owner.__mro__ if base not in _our_subclasses]
    return any(_defines(base, attribute) for base in framework_classes)


def _defines(cls: type, attribute: str) -> bool:
    """Whether the class has the attribute, declares it as a field, or assigns it in one of its methods."""
    if attribute in vars(cls) or attribute in inspect.get_annotations(cls):
        return True
    methods = [inspect.unwrap(member) for member in vars(cls).values() if inspect.isfunction(member)]
    return any(_assigns(method, attribute) for method in methods)


def _assigns(method: object, attribute: str) -> bool:
    if not inspect.isfunction(method) or attribute not in method.__code__.co_names:
        return False
    instructions = dis.get_instructions(method)
    return any(step.opname == "STORE_ATTR" and step.argval == attribute for step in instructions)
