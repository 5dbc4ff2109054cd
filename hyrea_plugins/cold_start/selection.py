"""Which steps of a solution go latent, and in which order. Section 3.1 of the paper.

1. `protection.py` sets aside the steps that must stay visible, such as the answer.
2. `replacement_order` ranks the others. Each stage replaces a longer prefix of that order.
3. `spans_at` gives the token ranges that become spans at one stage.

In the paper, stage s replaces s steps. That would take a hundred stages for a long trace, so with `share_stages` each
stage replaces an equal share of the tokens instead.
"""

import heapq
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from .options import ColdStartOptions

TokenRange = tuple[int, int]  # the first token's index, and the index after the last

SWITCH_TOKENS = 2  # a span has `<start-latent>` and `<end-latent>` besides its latents
# With `share_stages`, a step moves ahead of this share of its solution's steps for each neighbor that is replaced.
NEIGHBOR_BONUS = 0.25


def replacement_order(
    steps: Sequence[TokenRange],
    solution: TokenRange,
    entropies: Sequence[float],
    options: ColdStartOptions,
    seed: Sequence[int],
) -> list[TokenRange]:
    """Those of the replaceable `steps` that go latent by the last stage, in the order in which they do.

    `entropies` has one entry for each step, and is used only for `selection: entropy`. `seed` is for `random`.
    """
    max_tokens = options.max_replaced_share * (solution[1] - solution[0])
    if options.selection == "first":
        return _leading_steps(steps, solution, max_tokens, options)
    if options.last_stage == 0:
        return []
    scores = np.random.default_rng(seed).random(len(steps)).tolist() if options.selection == "random" else entropies
    if options.share_stages is not None and options.merge_adjacent:
        order = _runs_first(steps, scores, max_tokens, options)
    else:
        order = _lowest_first(steps, scores, max_tokens, options)
    return order[: options.max_replaced_steps]


def spans_at(stage: int, order: Sequence[TokenRange], options: ColdStartOptions) -> list[TokenRange]:
    """The token ranges that become spans at a stage, from left to right."""
    merges = options.merge_adjacent or options.selection == "first"
    spans: list[TokenRange] = []
    for start, end in sorted(steps_replaced_at(stage, order, options)):
        if merges and spans and spans[-1][1] == start:
            spans[-1] = (spans[-1][0], end)
        else:
            spans.append((start, end))
    return spans


def steps_replaced_at(stage: int, order: Sequence[TokenRange], options: ColdStartOptions) -> Sequence[TokenRange]:
    """The prefix of `order` that a stage replaces. With `share_stages`, it is the shortest with the stage's share."""
    if options.share_stages is None or stage == 0 or not order:
        return order[:stage]
    running_tokens = list(accumulate(end - start for start, end in order))
    stage_tokens = running_tokens[-1] * stage / options.share_stages
    return order[: bisect_left(running_tokens, stage_tokens) + 1]


def _lowest_first(
    steps: Sequence[TokenRange], scores: Sequence[float], max_tokens: float, options: ColdStartOptions
) -> list[TokenRange]:
    """A step is skipped if its span would save nothing, or if it would take the total past `max_tokens`."""
    span_length = options.latents_per_span + SWITCH_TOKENS
    tokens_left = max_tokens
    order = []
    for _, (start, end) in sorted(zip(scores, steps, strict=True)):
        if span_length < end - start <= tokens_left:
            order.append((start, end))
            tokens_left -= end - start
    return order


def _runs_first(
    steps: Sequence[TokenRange], scores: Sequence[float], max_tokens: float, options: ColdStartOptions
) -> list[TokenRange]:
    """As `_lowest_first`, but a step that would lengthen a span or join two is preferred, which keeps spans few.

    Such a step needs no markers of its own, so it may be of any length.
    """
    span_length = options.latents_per_span + SWITCH_TOKENS
    lowest_first = sorted(range(len(steps)), key=scores.__getitem__)
    priorities = {index: rank / len(steps) for rank, index in enumerate(lowest_first)}  # of the steps still in words
    candidates = [(priorities[index], index) for index, (start, end) in enumerate(steps) if end - start > span_length]
    heapq.heapify(candidates)

    tokens_left = max_tokens
    order = []
    while candidates:
        _, index = heapq.heappop(candidates)
        start, end = steps[index]
        if index not in priorities or end - start > tokens_left:
            continue
        del priorities[index]
        order.append((start, end))
        tokens_left -= end - start
        for neighbor in (index - 1, index + 1):
            if neighbor in priorities and (steps[neighbor][1] == start or steps[neighbor][0] == end):
                priorities[neighbor] -= NEIGHBOR_BONUS
                heapq.heappush(candidates, (priorities[neighbor], neighbor))
    return order


def _leading_steps(
    steps: Sequence[TokenRange], solution: TokenRange, max_tokens: float, options: ColdStartOptions
) -> list[TokenRange]:
    """Coconut's order: from the first step on, with no gap. If none can be replaced, its span replaces nothing."""
    span_start = steps[0][0] if steps else solution[0]
    span_end = span_start
    order = []
    for start, end in steps[: options.max_replaced_steps]:
        if start != span_end or end > span_start + max_tokens:
            break
        order.append((start, end))
        span_end = end
    return order or [(span_start, span_start)]
