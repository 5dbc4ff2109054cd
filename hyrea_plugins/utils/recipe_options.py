"""Reads the `hyrea:` section of a recipe into a dataclass, refusing what it does not know."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from difflib import get_close_matches
from types import NoneType
from typing import NamedTuple, TypeVar

from ..errors import HyReaError

Options = TypeVar("Options")


class _Accepted(NamedTuple):
    types: tuple[type, ...]
    description: str


_ACCEPTED_BY_ANNOTATION: dict[object, _Accepted] = {
    bool: _Accepted((bool,), "true or false"),
    int: _Accepted((int,), "a whole number, 0 or more"),
    int | None: _Accepted((int, NoneType), "a whole number, 0 or more, or null"),
    float: _Accepted((int, float), "a number, 0 or more"),
    bool | None: _Accepted((bool, NoneType), "true, false or null"),
    str: _Accepted((str,), "text"),
    str | None: _Accepted((str, NoneType), "text or null"),
    tuple[str, ...] | None: _Accepted((tuple, NoneType), "a list of texts, or null"),
}


def parse_options(options_class: type[Options], section: object) -> Options:
    """Checks each option's name and value against the dataclass's fields, and builds it. None gives the defaults.

    The fields' annotations must be real types, so the dataclass's module cannot postpone them with `__future__`.
    """
    if section is None:
        section = {}
    if not isinstance(section, Mapping):
        raise HyReaError(f"`hyrea:` must hold `name: value` pairs, got {section!r}.")
    annotations = {field.name: field.type for field in fields(options_class)}  # type: ignore[arg-type]
    values = {name: _as_tuple_if_texts(value) for name, value in section.items()}
    for name, value in values.items():
        _check_name(name, annotations)
        _check_value(name, value, _ACCEPTED_BY_ANNOTATION[annotations[name]])
    return options_class(**values)


def _as_tuple_if_texts(value: object) -> object:
    """A list may come as OmegaConf's own type, and the options must stay hashable."""
    if isinstance(value, Sequence) and not isinstance(value, str) and all(isinstance(item, str) for item in value):
        return tuple(value)
    return value


def _check_name(name: object, known_names: Collection[str]) -> None:
    if name not in known_names:
        guesses = get_close_matches(str(name), known_names, n=1)
        hint = f"Did you mean {guesses[0]}?" if guesses else f"The options are {', '.join(known_names)}."
        raise HyReaError(f"Unknown option hyrea.{name}. {hint}")


def _check_value(name: str, value: object, accepted: _Accepted) -> None:
    is_out_of_range = isinstance(value, int | float) and not 0 <= value < math.inf
    if type(value) not in accepted.types or is_out_of_range:  # `isinstance` would take True for a number
        raise HyReaError(f"hyrea.{name} must be {accepted.description}, got {value!r}.")
