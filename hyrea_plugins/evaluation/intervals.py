"""95% intervals over distinct problems.

Each function takes one value for each problem, the mean over its responses, and the problems' weights, which sum to 1.
Answering a problem again makes its value more exact, but adds no problem.
"""

import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import NamedTuple

_Z_95 = NormalDist().inv_cdf(0.975)  # 95% of a normal distribution lies within this many standard deviations
_PRIOR_PROBLEMS = 4
_MIN_PROBLEMS_FOR_RATIO = 4  # below this, `_t_95` is too small


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def wilson_interval(proportion: float, count: float) -> tuple[float, float]:
    """Wilson's 95% interval for a proportion that was measured on `count` samples."""
    z2_over_n = _Z_95**2 / count
    center = proportion + z2_over_n / 2
    half_width = math.sqrt(z2_over_n * proportion * (1 - proportion) + z2_over_n**2 / 4)
    low = (center - half_width) / (1 + z2_over_n)
    high = (center + half_width) / (1 + z2_over_n)
    return max(0.0, low), min(1.0, high)


def mean_score(scores: Sequence[float], weights: Sequence[float]) -> Estimate:
    """The mean of scores from 0 to 1. If each is 0 or 1, the interval is Wilson's.

    Scores in between vary less, and so count as that many more samples. A few imagined problems that are all or nothing
    are added to their variance, so that a few scores that happen to be alike do not give a narrow interval.
    """
    count = _effective_count(weights)
    mean = min(1.0, _mean(scores, weights))
    variance = _mean(((score - mean) ** 2 for score in scores), weights)
    largest_variance = mean * (1 - mean)
    share_of_largest = variance / largest_variance if variance < largest_variance and 1e-9 < mean < 1 - 1e-9 else 1
    design_effect = (count * share_of_largest + _PRIOR_PROBLEMS) / (count + _PRIOR_PROBLEMS)
    return Estimate(mean, *wilson_interval(mean, count / design_effect))


def mean_difference(differences: Sequence[float], weights: Sequence[float]) -> Estimate:
    """The mean of two models' differences in score on the same problems.

    As in Bonett and Price's interval for paired proportions, one imagined win and one imagined loss are added.
    """
    count = _effective_count(weights)
    mean = _mean(differences, weights)
    center = count * mean / (count + 2)
    mean_square = (count * _mean((difference**2 for difference in differences), weights) + 2) / (count + 2)
    half_width = _Z_95 * math.sqrt((mean_square - center**2) / (count + 2))
    return Estimate(mean, max(-1.0, min(mean, center - half_width)), min(1.0, max(mean, center + half_width)))


def ratio_of_means(values: Sequence[float], references: Sequence[float], weights: Sequence[float]) -> Estimate:
    """The ratio of two positive means over the same problems. With too few problems, its interval is 0 to infinity.

    The interval is Student's for the ratio's logarithm, by the delta method.
    """
    count = _effective_count(weights)
    mean = _mean(values, weights)
    reference_mean = _mean(references, weights)
    ratio = mean / reference_mean
    if round(count) < _MIN_PROBLEMS_FOR_RATIO:
        return Estimate(ratio, 0.0, math.inf)
    pairs = zip(values, references, strict=True)
    variance = _mean(((value / mean - reference / reference_mean) ** 2 for value, reference in pairs), weights)
    factor = math.exp(_t_95(count - 1) * math.sqrt(variance / (count - 1)))
    return Estimate(ratio, ratio / factor, ratio * factor)


def _mean(values: Iterable[float], weights: Sequence[float]) -> float:
    return math.fsum(value * weight for value, weight in zip(values, weights, strict=True))


def _effective_count(weights: Sequence[float]) -> float:
    """The number of problems if their weights are equal, and fewer otherwise."""
    return 1 / math.fsum(weight**2 for weight in weights)


def _t_95(degrees_of_freedom: float) -> float:
    """Student's counterpart of `_Z_95`, by the first terms of the Cornish-Fisher expansion."""
    z = _Z_95
    terms = [z, (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384]
    return sum(term / degrees_of_freedom**power for power, term in enumerate(terms))
