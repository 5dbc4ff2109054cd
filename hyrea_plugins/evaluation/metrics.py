"""The metrics of a run: the paper's Acc, #Tokens and #Switch, with an interval for the accuracy."""

import math
from statistics import NormalDist, fmean
from typing import NamedTuple

from .store import Run

_Z_95 = NormalDist().inv_cdf(0.975)  # 95% of a normal distribution lies within this many standard deviations


class Metrics(NamedTuple):
    """The fields' names are keys in a run's summary.json."""

    accuracy: float  # in percent, as are its bounds
    accuracy_low: float
    accuracy_high: float
    tokens: float  # the mean per response
    switches: float  # the mean per response
    cut_off: float  # in percent
    grader_timeouts: int


def summarize(run: Run) -> Metrics:
    results = run.results.values()
    accuracy = fmean(result.correct for result in results)
    low, high = wilson_interval(accuracy, len(results))
    return Metrics(
        accuracy=100 * accuracy,
        accuracy_low=100 * low,
        accuracy_high=100 * high,
        tokens=fmean(result.tokens for result in results),
        switches=fmean(result.switches for result in results),
        cut_off=100 * fmean(result.cut_off for result in results),
        grader_timeouts=sum(result.grader_timeout for result in results),
    )


def wilson_interval(proportion: float, count: int) -> tuple[float, float]:
    """Wilson's 95% interval for a proportion that was measured on `count` samples."""
    z2_over_n = _Z_95**2 / count
    center = proportion + z2_over_n / 2
    half_width = math.sqrt(z2_over_n * proportion * (1 - proportion) + z2_over_n**2 / 4)
    low = (center - half_width) / (1 + z2_over_n)
    high = (center + half_width) / (1 + z2_over_n)
    return max(0.0, low), min(1.0, high)
