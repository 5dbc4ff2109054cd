"""The metrics of a run: the paper's Acc, #Tokens and #Switch, with intervals."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from .choice_prompts import is_choice_question, without_order
from .intervals import mean_score, ratio_of_means
from .results import Result
from .store import Run


class Metrics(NamedTuple):
    """The fields' names are keys in a run's summary.json."""

    accuracy: float  # the mean score in percent, as are its bounds
    accuracy_low: float
    accuracy_high: float
    pass_at_k: float  # the percentage of rows of which a sample has the full score
    tokens: float  # the mean per response
    tokens_low: float
    tokens_high: float | None  # None if there are too few problems to tell
    switches: float  # the mean per response
    cut_off: float  # in percent
    grader_timeouts: int
    distinct_problems: int
    unreadable_golds: int  # responses that count nowhere else


class ProblemMeans(NamedTuple):
    """Over all the responses to one problem: its samples, and those of any rows that repeat it."""

    score: float
    tokens: float
    responses: int


def summarize(run: Run) -> Metrics:
    results = [result for result in run.samples.values() if result.score is not None]
    problems = list(means_by_problem(results).values())
    weights = problem_weights(problems)
    accuracy = mean_score([problem.score for problem in problems], weights)
    tokens = ratio_of_means([problem.tokens for problem in problems], [1] * len(problems), weights)
    passed_rows = {result.row for result in results if result.correct}
    return Metrics(
        accuracy=100 * fmean(result.score or 0 for result in results),
        accuracy_low=100 * accuracy.low,
        accuracy_high=100 * accuracy.high,
        pass_at_k=100 * len(passed_rows) / len({result.row for result in results}),
        tokens=fmean(result.tokens for result in results),
        tokens_low=tokens.low,
        tokens_high=tokens.high if tokens.low else None,
        switches=fmean(result.switches for result in results),
        cut_off=100 * fmean(result.cut_off for result in results),
        grader_timeouts=sum(result.grader_timeout for result in results),
        distinct_problems=len(problems),
        unreadable_golds=len(run.samples) - len(results),
    )


def save_metrics(run: Run) -> None:
    """Completes a finished run's summary."""
    run.summary["metrics"] = summarize(run)._asdict()
    run.save_summary()


def means_by_problem(results: Iterable[Result]) -> dict[tuple[str, str], ProblemMeans]:
    """Rows are the same problem if they have the same question and gold, or the same choices in another order."""
    results_by_problem = defaultdict(list)
    for result in results:
        if result.score is None:
            continue
        if is_choice_question(result.question):
            results_by_problem[without_order(result.question), ""].append(result)
        else:
            results_by_problem[result.question, result.gold].append(result)
    return {problem: _means(its_results) for problem, its_results in results_by_problem.items()}


def _means(results: list[Result]) -> ProblemMeans:
    count = len(results)
    score = sum(result.score or 0 for result in results) / count
    tokens = sum(result.tokens for result in results) / count
    return ProblemMeans(score, tokens, count)


def problem_weights(problems: Sequence[ProblemMeans]) -> list[float]:
    """Each problem's share of the responses."""
    total = sum(problem.responses for problem in problems)
    return [problem.responses / total for problem in problems]
