"""Types for the commands' options."""

from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress


def bounded_number(kind: type, least: float, most: float = (1 << 31) - 1) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with suppress(ValueError):
            if least <= (value := kind(text)) <= most:
                return value
        raise ArgumentTypeError(f"must be a {'whole ' * (kind is int)}number from {least} to {most}, got {text!r}")

    return parse
