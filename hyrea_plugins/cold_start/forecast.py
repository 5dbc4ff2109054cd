"""What `hyrea score` prints: the saving to expect at each stage, and which steps of a few solutions go latent."""

from collections.abc import Callable, Sequence
from itertools import chain, pairwise

from ..utils.terminal import escape_control_characters
from .curriculum import ColdStartOptions, Schedule, spans_at
from .dataset import Row


def stage_table(rows: Sequence[Row], schedule: Schedule, options: ColdStartOptions) -> str:
    """The means for one solution, if the model learns to write it as the stage does."""
    whole = sum(row.solution[1] - row.solution[0] for row in rows)
    lines = ["Stage       Rows  Updates  #Tokens  Saving  #Switch  With a span"]
    for stage, (count, updates) in enumerate(zip(schedule.stage_rows, schedule.stage_updates, strict=True)):
        spans = [spans_at(stage, row.order, options) for row in rows]
        saved = sum(end - start - options.span_length(stage) - 2 for each in spans for start, end in each)
        touching = sum(before[1] == after[0] for each in spans for before, after in pairwise(each))
        switches, with_span = sum(map(len, spans)) - touching, sum(map(bool, spans))
        lines.append(
            f"{stage:5}{count:11,}{updates:9,}{(whole - saved) / len(rows):9.1f}{saved / whole:8.1%}"
            f"{switches / len(rows):9.2f}{with_span / len(rows):13.0%}"
        )
    return "\n".join(lines)


def solution_table(row: Row, decode: Callable[[list[int]], str]) -> str:
    """A step with no stage stays in words. One with no entropy always does."""
    entropies = dict(zip(row.steps, row.entropies, strict=False))
    stages = {step: stage for stage, step in enumerate(row.order, 1)}
    lines = ["Entropy  Stage  Step"]
    for step in pairwise(sorted({*row.solution, *chain(*row.steps)})):
        entropy = f"{entropies[step]:.3f}" if step in entropies else "-"
        shown = escape_control_characters(decode(row.input_ids[step[0] : step[1]]).strip())
        lines.append(f"{entropy:>7}{stages.get(step, '-'):>7}  {shown}")
    return "\n".join(lines)
