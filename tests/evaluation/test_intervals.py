"""The intervals against known values and by their coverage, and the comparison's sentences."""

import random
from pathlib import Path

import pytest

from hyrea_plugins.evaluation import multiple_choice
from hyrea_plugins.evaluation.comparison import compare
from hyrea_plugins.evaluation.intervals import mean_difference, mean_score, ratio_of_means, wilson_interval
from hyrea_plugins.evaluation.metrics import summarize
from hyrea_plugins.evaluation.results import Result
from hyrea_plugins.evaluation.store import Run

TRIALS = 1000
MIN_COVERAGE = 0.92  # 95%, less the noise of that many trials and the steps of a discrete score


def make_run(scores, questions=None, tokens=10, timing=None):
    samples = {}
    for row, score in enumerate(scores, start=1):
        question = questions[row - 1] if questions else f"Question {row}"
        result = Result(row, 1, question, "1", "", "", tokens, 0, False, None).with_score("any", score)
        samples[result.key] = result
    return Run(Path(), {"timing": timing}, samples)


def coverage(estimate_once, truth):
    generator = random.Random(0)
    estimates = [estimate_once(generator) for _ in range(TRIALS)]
    return sum(estimate.low <= truth <= estimate.high for estimate in estimates) / TRIALS


@pytest.mark.parametrize(
    ("right", "count", "expected"), [(0, 10, (0, 0.2775)), (50, 100, (0.4038, 0.5962)), (40, 40, (0.9124, 1))]
)
def test_right_or_wrong_scores_get_wilsons_interval(right, count, expected):
    _, *interval = mean_score([1] * right + [0] * (count - right), [1 / count] * count)
    assert interval == pytest.approx(expected, abs=1e-4)


def test_repeating_problems_does_not_narrow_the_interval():
    questions = [f"Question {number}" for number in range(6)]
    metrics = summarize(make_run([1, 0] * 3 * 32, questions * 32))
    assert (round(metrics.accuracy_low), round(metrics.accuracy_high), metrics.distinct_problems) == (19, 81, 6)


def test_shuffles_of_a_question_are_one_problem():
    choices = [multiple_choice.Choices(["w", "x", "y", "z"], correct_index=0)] * 8
    questions, _ = multiple_choice.format_questions(["Which?", "And now?"] * 4, choices, seed=0)
    assert len(set(questions)) > 2
    assert summarize(make_run([1] * 8, questions)).distinct_problems == 2


@pytest.mark.parametrize("count", [6, 30])
@pytest.mark.parametrize(("alpha", "beta"), [(0.2, 0.2), (5, 5), (9, 1), (0.3, 3)])
def test_the_interval_covers_the_mean_of_partial_scores(count, alpha, beta):
    def estimate(generator):
        return mean_score([generator.betavariate(alpha, beta) for _ in range(count)], [1 / count] * count)

    assert coverage(estimate, truth=alpha / (alpha + beta)) >= MIN_COVERAGE


def test_partial_scores_that_vary_little_get_a_narrower_interval():
    _, low, high = mean_score([0.4, 0.6] * 50, [0.01] * 100)
    wilson_low, wilson_high = wilson_interval(0.5, 100)
    assert high - low < (wilson_high - wilson_low) / 3


@pytest.mark.parametrize("count", [10, 60])
def test_the_paired_intervals_cover_the_truth(count):
    weights = [1 / count] * count

    def difference(generator):
        return mean_difference(generator.choices([-1, 0, 1], [0.12, 0.85, 0.03], k=count), weights)

    def ratio(generator):
        references = [generator.lognormvariate(6, 0.4) for _ in range(count)]
        return ratio_of_means([each * generator.uniform(0.3, 0.7) for each in references], references, weights)

    assert coverage(difference, truth=-0.09) >= MIN_COVERAGE
    assert coverage(ratio, truth=0.5) >= MIN_COVERAGE


@pytest.mark.parametrize(
    ("count", "losses", "wins", "verdict"),
    [(1000, 10, 10, "accuracy held:"), (1000, 60, 10, "fell"), (1000, 10, 60, "rose"), (30, 0, 0, "too few to tell")],
)
def test_one_sentence_says_whether_accuracy_held(count, losses, wins, verdict):
    same = [index % 2 for index in range(count - losses - wins)]
    first = make_run([1] * losses + [0] * wins + same, tokens=100)
    other = make_run([0] * losses + [1] * wins + same, tokens=60)
    figures, sentence = compare(other, first, "accuracy")
    assert figures.startswith(f"Accuracy {100 * (wins - losses) / count:+.1f} points")
    assert figures.endswith("tokens -40% (-40% to -40%).")
    assert verdict in sentence


def test_models_are_compared_only_on_the_same_problems():
    first = make_run([1, 0, 0], ["a", "b", "c"])
    figures, _ = compare(make_run([1, 1, 0], ["d", "a", "b"]), first, "accuracy")
    assert figures.startswith("Accuracy +0.0 points")
    assert figures.endswith("on the 2 problems that they share.")
    assert compare(make_run([1], ["e"]), first, "accuracy") == ["They have no problem in common."]


def test_times_are_compared_only_under_the_same_conditions():
    def timed(speed, device):
        return make_run([1], timing={"responses_per_second": speed, "latency": 1 / speed, "conditions": device})

    *_, sentence = compare(timed(4, "cpu"), timed(2, "cpu"), "accuracy")
    assert sentence == "It gives 2.00 times the responses per second, at 0.50 times the latency."
    *_, sentence = compare(timed(4, "gpu"), timed(2, "cpu"), "accuracy")
    assert "different conditions" in sentence
