from itertools import pairwise

import pytest

from hyrea_plugins.cold_start.options import ColdStartOptions
from hyrea_plugins.cold_start.selection import replaceable_steps, replacement_order, spans_at

STEPS = [(0, 10), (10, 20), (20, 23), (23, 33), (33, 43)]
ENTROPIES = [0.2, 0.3, 0.0, 0.9, 0.1]


@pytest.mark.parametrize(
    ("stage", "options", "expected"),
    [
        (0, {}, []),
        (1, {}, [(33, 43)]),  # the lowest of all is no longer than a span
        (2, {}, [(0, 10), (33, 43)]),
        (3, {}, [(0, 20), (33, 43)]),
        (3, {"merge_adjacent": False}, [(0, 10), (10, 20), (33, 43)]),
        (9, {}, [(0, 20), (33, 43)]),  # a fourth would pass 60% of the tokens
        (9, {"max_replaced_share": 1.0}, [(0, 20), (23, 43)]),
        (9, {"latents_per_span": 8}, []),
    ],
)
def test_the_lowest_entropy_steps_go_first(stage, options, expected):
    options = ColdStartOptions(**options)
    order = replacement_order(STEPS, (0, 50), ENTROPIES, options, seed=[0])
    assert spans_at(stage, order, options) == expected


@pytest.mark.parametrize(
    ("steps", "replaceable"),
    [
        (["One.", " Two.", " Three."], [0, 1]),  # with no box, the last step is the answer
        (["One.", r" So \boxed{2}.", " Done."], [0, 2]),
        ([r"Not \boxed{1}.", r" It is \boxed{2}."], [0]),
        (["<think>", "One.", "</think>", r"\boxed{2}"], [1]),
    ],
)
def test_the_answer_and_the_tags_stay_visible(steps, replaceable):
    token_ranges = list(pairwise(range(0, 10 * len(steps) + 1, 10)))
    assert replaceable_steps(steps, token_ranges) == [token_ranges[index] for index in replaceable]


def test_a_step_with_no_token_of_its_own_is_not_replaceable():
    assert replaceable_steps(["One", ".", " Two."], [(0, 1), (1, 1), (1, 3)]) == [(0, 1)]


@pytest.mark.parametrize(
    ("steps", "share", "expected"),
    [
        (STEPS, 0.6, [(0, 23)]),
        ([(0, 10), (20, 30)], 1.0, [(0, 10)]),  # the step between them must stay visible
        (STEPS, 0.1, [(0, 0)]),
        ([], 1.0, [(0, 0)]),
    ],
)
def test_coconuts_one_span_replaces_the_leading_steps(steps, share, expected):
    options = ColdStartOptions(selection="first", max_replaced_share=share)
    assert spans_at(9, replacement_order(steps, (0, 50), [], options, seed=[0]), options) == expected
