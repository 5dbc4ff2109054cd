"""The paper's Table 1."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from .runs import Result


class Summary(NamedTuple):
    accuracy: float  # in percent
    tokens: float
    switches: float


def summarise(results: Sequence[Result]) -> Summary:
    return Summary(*map(fmean, zip(*((100 * row.correct, row.tokens, row.switches) for row in results), strict=True)))


def format_table(methods: Mapping[str, Sequence[Result]]) -> str:
    width = max(map(len, ["Method", *methods]))
    lines = [f"{'Method':<{width}}{'Acc':>9}{'#Tokens':>9}{'#Switch':>9}"]
    for name, results in methods.items():
        lines.append(name.ljust(width) + "".join(f"{figure:9.1f}" for figure in summarise(results)))
    return "\n".join(lines)
