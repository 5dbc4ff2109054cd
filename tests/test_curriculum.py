from collections import Counter

import numpy as np
import pytest
import tiny
import torch
from datasets import Dataset

from hyrea_plugins import entropy
from hyrea_plugins.curriculum import ColdStartOptions, Schedule, choose_steps
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.options import parse_options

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
    assert choose_steps(STEPS, ENTROPIES, 50, stage, ColdStartOptions(**options)) == expected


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
        (True, "pairs"),
    ],
)
def test_bad_options_are_named(section, cause):
    with pytest.raises(HyReaError, match=cause):
        parse_options(ColdStartOptions, section)


ROWS = {
    "input_ids": [tiny.text_ids(length, length) for length in (12, 30, 9, 21)],
    "steps": [[(3, 7), (7, 11)], [(5, 9), (14, 30)], [], [(1, 20)]],
}


def test_a_step_scores_the_mean_entropy_of_its_predictions(monkeypatch):
    monkeypatch.setattr(entropy, "BLOCK_ROWS", 3)
    model, _ = tiny.plain_model()
    scores, starts = entropy.score_dataset(model, Dataset.from_dict(ROWS))
    for row, (ids, steps) in enumerate(zip(*ROWS.values(), strict=True)):
        each = torch.distributions.Categorical(logits=model(torch.tensor([ids])).logits[0]).entropy()
        expected = [each[start - 1 : end - 1].mean().item() for start, end in steps]
        assert scores[starts[row] : starts[row + 1]] == pytest.approx(expected, rel=1e-5)


def test_scores_are_cached_by_weights_and_rows(monkeypatch, tmp_path):
    monkeypatch.setenv("HYREA_CACHE", str(tmp_path))
    model, _ = tiny.plain_model()
    calls = []
    model.model.register_forward_hook(lambda *_: calls.append(1))

    def score(rows):
        calls.clear()
        return entropy.score_dataset(model, Dataset.from_dict(rows))[0], bool(calls)

    first, _ = score(ROWS)
    again, computed = score(ROWS)
    assert np.array_equal(first, again)
    assert not computed
    assert score({**ROWS, "input_ids": [ids[::-1] for ids in ROWS["input_ids"]]})[1]
    model.model.norm.weight.data[3] += 0.01
    assert score(ROWS)[1]
