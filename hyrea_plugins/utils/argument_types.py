"""Types for the commands' options, as argparse takes them."""

from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress

_INT32_MAX = (1 << 31) - 1


def bounded_number(number_type: type, minimum: float, maximum: float = _INT32_MAX) -> Callable[[str], float]:
    """Returns a parser for an `int` or a `float` that lies between the two bounds, or on one."""
    noun = "whole number" if number_type is int else "number"

    def parse(text: str) -> float:
        with suppress(ValueError):
            value = number_type(text)
            if minimum <= value <= maximum:
                return value
        raise ArgumentTypeError(f"must be a {noun} from {minimum} to {maximum}, got {text!r}")

    return parse
