from collections import Counter

import pytest

from hyrea_plugins.cold_start.curriculum import Schedule
from hyrea_plugins.cold_start.options import ColdStartOptions
from hyrea_plugins.errors import HyReaError


def test_each_stage_adds_a_tenth_of_the_rows():
    schedule = Schedule(200, ColdStartOptions(), epochs=2, global_batch=4, seed=0)
    seen = [Counter() for _ in range(11)]
    for stage, row in schedule:
        seen[stage][row] += 1
    assert [len(rows) for rows in seen] == [20, *range(20, 201, 20)]
    assert all(set(rows.values()) == {2} for rows in seen)
    assert all(seen[stage].keys() <= seen[stage + 1].keys() for stage in range(10))


def test_an_index_is_all_the_state_and_updates_never_mix_stages():
    def make_schedule():
        return Schedule(37, ColdStartOptions(max_replaced_steps=3), epochs=1.5, global_batch=8, seed=1)

    entries = list(make_schedule())
    schedule = make_schedule()
    assert [schedule[index] for index in reversed(range(len(schedule)))] == entries[::-1]
    for update, start in enumerate(range(0, len(entries), 8), start=1):
        assert {stage for stage, _ in entries[start : start + 8]} == {schedule.stage_of_update(update)}


@pytest.mark.parametrize("updates", [11, 12, 100])
def test_max_steps_is_shared_among_all_stages(updates):
    schedule = Schedule(1000, ColdStartOptions(), epochs=1, global_batch=4, seed=0, max_updates=updates)
    assert sum(schedule.stage_updates) == updates
    assert min(schedule.stage_updates) >= 1


def test_too_few_steps_for_the_stages_are_refused():
    with pytest.raises(HyReaError, match="11 stages"):
        Schedule(1000, ColdStartOptions(), epochs=1, global_batch=4, seed=0, max_updates=10)
