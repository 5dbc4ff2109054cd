"""Compares a run with the first of its table, on the problems that both have, in plain sentences."""

import math

from .intervals import Estimate, mean_difference, ratio_of_means
from .metrics import means_by_problem, problem_weights
from .store import Run

HELD_WITHIN = 2.0  # points; accuracy has held if the interval rules out a larger loss


def compare(run: Run, first: Run, measure: str) -> list[str]:
    """`measure` is the word for the mean score: "accuracy" or "score"."""
    means = means_by_problem(run.samples.values())
    first_means = means_by_problem(first.samples.values())
    shared = [problem for problem in first_means if problem in means]
    if not shared:
        return ["They have no problem in common."]

    weights = problem_weights([first_means[problem] for problem in shared])
    difference = mean_difference([means[problem].score - first_means[problem].score for problem in shared], weights)
    points = Estimate(*(100 * bound for bound in difference))
    token_ratio = ratio_of_means(
        [means[problem].tokens for problem in shared], [first_means[problem].tokens for problem in shared], weights
    )

    figures = f"{measure} {points.value:+.1f} points ({points.low:+.1f} to {points.high:+.1f})"
    figures += f", tokens {token_ratio.value - 1:+.0%}"
    if math.isfinite(token_ratio.high):
        figures += f" ({token_ratio.low - 1:+.0%} to {token_ratio.high - 1:+.0%})"
    if len(shared) < max(len(means), len(first_means)):
        figures += f", on the {len(shared):,} problems that they share"
    return [f"{figures[0].upper()}{figures[1:]}.", _verdict(points, measure), *_compare_timing(run, first)]


def _verdict(points: Estimate, measure: str) -> str:
    if points.low > 0:
        return f"The {measure} rose."
    if points.high < 0:
        return f"The {measure} fell."
    if points.low >= -HELD_WITHIN:
        return f"The {measure} held: a loss of over {HELD_WITHIN:g} points is ruled out."
    return f"These problems are too few to tell whether the {measure} held: it may be {-points.low:.1f} points lower."


def _compare_timing(run: Run, first: Run) -> list[str]:
    timing = run.summary["timing"]
    first_timing = first.summary["timing"]
    if timing is None or first_timing is None:
        return []
    if timing["conditions"] != first_timing["conditions"]:
        return ["They were timed under different conditions, so their times are not compared."]
    throughput = timing["responses_per_second"] / first_timing["responses_per_second"]
    latency = timing["latency"] / first_timing["latency"]
    return [f"It gives {throughput:.2f} times the responses per second, at {latency:.2f} times the latency."]
