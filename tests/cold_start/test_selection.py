import random
from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyrea_plugins.cold_start.options import ColdStartOptions
from hyrea_plugins.cold_start.selection import replacement_order, spans_at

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


def long_trace():
    """170 steps in about 4,400 tokens, as a real R1 trace has."""
    generator = random.Random(0)
    steps = list(pairwise(accumulate((generator.randint(2, 50) for _ in range(170)), initial=0)))
    return steps, (0, steps[-1][1]), [generator.random() for _ in steps]


def tokens_in(spans):
    return {token for start, end in spans for token in range(start, end)}


@pytest.mark.parametrize("changes", [{}, {"merge_adjacent": False}, {"selection": "random"}, {"selection": "first"}])
def test_each_share_stage_replaces_another_equal_share_of_a_long_trace(changes):
    steps, solution, entropies = long_trace()
    options = ColdStartOptions(share_stages=5, **changes)
    order = replacement_order(steps, solution, entropies, options, seed=[0])
    replaced = [tokens_in(spans_at(stage, order, options)) for stage in range(options.last_stage + 1)]
    shares = [len(tokens) / solution[1] for tokens in replaced]
    assert shares == pytest.approx([0, 0.12, 0.24, 0.36, 0.48, 0.6], abs=0.015)
    assert all(earlier < later for earlier, later in pairwise(replaced))


def test_share_stages_prefer_runs_of_steps_and_still_follow_the_entropy():
    steps, solution, entropies = long_trace()

    def replace(options):
        order = replacement_order(steps, solution, entropies, options, seed=[0])
        mean_entropy = sum(entropies[steps.index(step)] for step in order) / len(order)
        return len(spans_at(options.last_stage, order, options)), mean_entropy

    span_count, mean_entropy = replace(ColdStartOptions(share_stages=5))
    scattered_span_count, _ = replace(ColdStartOptions(max_replaced_steps=170))
    assert span_count < 0.7 * scattered_span_count
    assert mean_entropy < 0.8 * sum(entropies) / len(entropies)


@pytest.mark.parametrize(("limit", "last_stage"), [(0, 0), (7, 5)])
def test_a_limit_on_steps_holds_with_share_stages_too(limit, last_stage):
    options = ColdStartOptions(share_stages=5, max_replaced_steps=limit)
    assert len(replacement_order(*long_trace(), options, seed=[0])) == limit
    assert options.last_stage == last_stage


@given(
    st.lists(st.tuples(st.integers(1, 12), st.booleans(), st.floats(0, 5)), max_size=20),
    st.floats(0, 1),
    st.integers(1, 6),
)
def test_every_span_of_a_share_stage_saves_tokens_and_holds_only_replaceable_ones(described_steps, share, stages):
    bounds = list(accumulate((length for length, _, _ in described_steps), initial=0))
    kept = [index for index, (_, is_replaceable, _) in enumerate(described_steps) if is_replaceable]
    steps = [(bounds[index], bounds[index + 1]) for index in kept]
    options = ColdStartOptions(share_stages=stages, max_replaced_share=share)
    order = replacement_order(steps, (0, bounds[-1]), [described_steps[index][2] for index in kept], options, [0])
    for stage in range(stages + 1):
        spans = spans_at(stage, order, options)
        assert all(end - start > 3 for start, end in spans)
        assert tokens_in(spans) <= tokens_in(steps)
        assert len(tokens_in(spans)) <= share * bounds[-1]
    assert tokens_in(spans) == tokens_in(order)
