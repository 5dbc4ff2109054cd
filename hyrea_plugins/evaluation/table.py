"""The paper's Table 1."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

from .store import Run

HEADINGS = ("Method", "Acc", "95% interval", "#Tokens", "#Switch", "Cut off")


class Metrics(NamedTuple):
    """Shares are in percent."""

    accuracy: float
    accuracy_low: float
    accuracy_high: float
    tokens: float
    switches: float
    cut_off: float
    grader_timeouts: int


def summarise(run: Run) -> Metrics:
    results = run.results.values()
    share = fmean(result.correct for result in results)
    low, high = wilson_interval(share, len(results))
    return Metrics(
        100 * share,
        100 * low,
        100 * high,
        fmean(result.tokens for result in results),
        fmean(result.switches for result in results),
        100 * fmean(result.cut_off for result in results),
        sum(result.grader_timeout for result in results),
    )


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    pull = NormalDist().inv_cdf(0.975) ** 2 / count
    centre, reach = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max(0.0, (centre - reach) / (1 + pull)), min(1.0, (centre + reach) / (1 + pull))


def by_benchmark(runs: Sequence[Run]) -> dict[str, list[tuple[str, Run]]]:
    """Under each heading, the runs with their labels. Runs with the same label also show the end of their folder."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        benchmark = run.summary["benchmark"]
        groups.setdefault(f"{benchmark['name']}, {benchmark['problems']:,} problems", []).append(run)

    def label(run: Run, group: list[Run]) -> str:
        own = run.summary["label"]
        return own if sum(each.summary["label"] == own for each in group) == 1 else f"{own} [{run.folder.name[-6:]}]"

    return {heading: [(label(run, group), run) for run in group] for heading, group in groups.items()}


def cells(label: str, run: Run) -> tuple[str, ...]:
    x = summarise(run)
    interval = f"{x.accuracy_low:.1f} to {x.accuracy_high:.1f}"
    return label, f"{x.accuracy:.1f}", interval, f"{x.tokens:.1f}", f"{x.switches:.1f}", f"{x.cut_off:.1f}%"


def format_table(runs: Sequence[Run]) -> str:
    blocks = []
    for heading, group in by_benchmark(runs).items():
        rows = [HEADINGS, *(cells(label, run) for label, run in group)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
        if timeouts := sum(summarise(run).grader_timeouts for _, run in group):
            lines.append(f"{timeouts} answers count as wrong because grading them ran out of time.")
        blocks.append("\n".join([heading, *lines]))
    return "\n\n".join(blocks)
