"""Which steps of a solution go latent, and in which order. Section 3.1 of the paper.

1. `replaceable_steps` sets aside the steps that must stay visible, such as the answer.
2. `replacement_order` ranks the others: the first is replaced from stage 1 on, the second from stage 2, and so on.
3. `spans_at` gives the token ranges that become spans at one stage.
"""

from collections.abc import Sequence

import numpy as np

from ..reward.answers import last_box
from .options import ColdStartOptions
from .steps import THINK_TAGS

TokenRange = tuple[int, int]  # the first token's index, and the index after the last

SWITCH_TOKENS = 2  # a span has `<start-latent>` and `<end-latent>` besides its latents


def replaceable_steps(steps: Sequence[str], token_ranges: Sequence[TokenRange]) -> list[TokenRange]:
    """The token ranges of the steps that may go latent. `steps` joins to the solution.

    The step with the last boxed answer always stays visible, or the last step if there is no box. So does a step with
    a `<think>` tag.
    """
    solution = "".join(steps)
    box = last_box(solution)
    answer_offset = box[0] if box else len(solution) - 1

    replaceable = []
    step_start = 0
    for step, (first_token, end_token) in zip(steps, token_ranges, strict=True):
        has_answer = step_start <= answer_offset < step_start + len(step)
        has_tag = any(tag in step for tag in THINK_TAGS)
        if first_token < end_token and not has_answer and not has_tag:
            replaceable.append((first_token, end_token))
        step_start += len(step)
    return replaceable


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
    if options.max_replaced_steps == 0:
        return []
    if options.selection == "random":
        return _lowest_first(steps, np.random.default_rng(seed).random(len(steps)).tolist(), max_tokens, options)
    return _lowest_first(steps, entropies, max_tokens, options)


def spans_at(stage: int, order: Sequence[TokenRange], options: ColdStartOptions) -> list[TokenRange]:
    """The token ranges that become spans at a stage, from left to right."""
    merges = options.merge_adjacent or options.selection == "first"
    spans: list[TokenRange] = []
    for start, end in sorted(order[:stage]):
        if merges and spans and spans[-1][1] == start:
            spans[-1] = (spans[-1][0], end)
        else:
            spans.append((start, end))
    return spans


def _lowest_first(
    steps: Sequence[TokenRange], scores: Sequence[float], max_tokens: float, options: ColdStartOptions
) -> list[TokenRange]:
    """A step is skipped if its span would save nothing, or if it would take the total past `max_tokens`."""
    span_length = options.latents_per_span + SWITCH_TOKENS
    tokens_left = max_tokens
    order: list[TokenRange] = []
    for _, (start, end) in sorted(zip(scores, steps, strict=True)):
        if len(order) < options.max_replaced_steps and span_length < end - start <= tokens_left:
            order.append((start, end))
            tokens_left -= end - start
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
