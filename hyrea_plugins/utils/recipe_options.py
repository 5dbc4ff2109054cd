"""Reads the `hyrea:` section of a recipe into a dataclass, refusing what it does not know."""

import math
from collections.abc import Mapping
from dataclasses import fields
from difflib import get_close_matches
from types import NoneType
from typing import Any, TypeVar

from ..errors import HyReaError

Options = TypeVar("Options")

_KINDS: dict[Any, tuple[tuple[type, ...], str]] = {
    bool: ((bool,), "true or false"),
    int: ((int,), "a whole number, 0 or more"),
    float: ((int, float), "a number, 0 or more"),
    bool | None: ((bool, NoneType), "true, false or null"),
    str: ((str,), "text"),
    str | None: ((str, NoneType), "text or null"),
}


def parse_options(kind: type[Options], section: Any) -> Options:
    section = {} if section is None else section
    if not isinstance(section, Mapping):
        raise HyReaError(f"`hyrea:` must hold `name: value` pairs, got {section!r}.")
    types = {field.name: field.type for field in fields(kind)}  # type: ignore[arg-type]
    for name, value in section.items():
        if name not in types:
            guesses = get_close_matches(str(name), types, n=1)
            hint = f"Did you mean {guesses[0]}?" if guesses else f"The options are {', '.join(types)}."
            raise HyReaError(f"Unknown option hyrea.{name}. {hint}")
        accepted, wording = _KINDS[types[name]]
        if type(value) not in accepted or (isinstance(value, int | float) and not 0 <= value < math.inf):
            raise HyReaError(f"hyrea.{name} must be {wording}, got {value!r}.")
    return kind(**section)
