from collections import Counter

import pytest

from hyrea_plugins.cold_start.curriculum import ColdStartOptions, Schedule, replacement_order, spans_at
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.utils.recipe_options import parse_options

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
    assert spans_at(stage, replacement_order(STEPS, ENTROPIES, 50, options), options) == expected


def test_each_stage_adds_a_tenth_of_the_rows():
    schedule = Schedule(200, ColdStartOptions(), passes=2, batch=4, seed=0)
    seen = [Counter(row for at, row in schedule if at == stage) for stage in range(11)]
    assert [len(rows) for rows in seen] == [20, *range(20, 201, 20)]
    assert all(set(rows.values()) == {2} for rows in seen)
    assert all(seen[stage].keys() <= seen[stage + 1].keys() for stage in range(10))


def test_an_index_is_all_the_state_and_updates_never_mix_stages():
    first, second = (Schedule(37, ColdStartOptions(max_replaced_steps=3), 1.5, batch=8, seed=1) for _ in range(2))
    forwards = list(first)
    assert [second[index] for index in reversed(range(len(second)))] == forwards[::-1]
    assert all(len({stage for stage, _ in forwards[at : at + 8]}) == 1 for at in range(0, len(forwards), 8))


@pytest.mark.parametrize("updates", [11, 12, 100])
def test_max_steps_is_shared_among_all_stages(updates):
    schedule = Schedule(1000, ColdStartOptions(), 1, batch=4, seed=0, max_updates=updates)
    assert sum(schedule.stage_updates) == updates
    assert min(schedule.stage_updates) >= 1


def test_too_few_steps_for_the_stages_are_refused():
    with pytest.raises(HyReaError, match="11 stages"):
        Schedule(1000, ColdStartOptions(), 1, batch=4, seed=0, max_updates=10)


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ({"latent_per_span": 2}, "Did you mean latents_per_span"),
        ({"latents_per_span": 1.5}, "whole number"),
        ({"latents_per_span": 0}, "at least 1"),
        ({"merge_adjacent": "no"}, "true or false"),
        ({"switch_weight": -1}, "0 or more"),
        ({"max_replaced_share": 60}, "from 0 to 1"),
        ({"two_pass": "auto"}, "true, false or null"),
        ({"splitter": 3}, "text or null"),
        ({"max_replaced_steps": 10**9}, "at most 1000"),
        (True, "pairs"),
    ],
)
def test_bad_options_are_named(section, cause):
    with pytest.raises(HyReaError, match=cause):
        parse_options(ColdStartOptions, section)
