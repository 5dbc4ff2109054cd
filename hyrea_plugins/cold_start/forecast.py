"""What `hyrea score` prints: the saving to expect at each stage, and which steps of a few solutions go latent."""

from collections.abc import Callable, Sequence
from itertools import chain, pairwise

from ..utils.terminal import escape_control_characters
from .curriculum import Schedule
from .dataset import Row
from .options import ColdStartOptions
from .selection import SWITCH_TOKENS, TokenRange, spans_at, steps_replaced_at


def stage_table(rows: Sequence[Row], schedule: Schedule, options: ColdStartOptions) -> str:
    """For each stage, the means for one solution if the model learns to write it as that stage does."""
    all_tokens = sum(row.solution_length for row in rows)
    lines = ["Stage       Rows  Updates  #Tokens  Saving  #Switch  With a span"]
    for stage, (stage_rows, updates) in enumerate(zip(schedule.stage_rows, schedule.stage_updates, strict=True)):
        spans_by_row = [spans_at(stage, row.replacement_order, options) for row in rows]
        span_length = options.latents_at(stage) + SWITCH_TOKENS
        saved_tokens = sum(end - start - span_length for start, end in chain.from_iterable(spans_by_row))
        mean_tokens = (all_tokens - saved_tokens) / len(rows)
        mean_switches = sum(map(_count_switches, spans_by_row)) / len(rows)
        share_with_span = sum(1 for spans in spans_by_row if spans) / len(rows)
        lines.append(
            f"{stage:5}{stage_rows:11,}{updates:9,}{mean_tokens:9.1f}{saved_tokens / all_tokens:8.1%}"
            f"{mean_switches:9.2f}{share_with_span:13.0%}"
        )
    return "\n".join(lines)


def solution_table(row: Row, options: ColdStartOptions, decode: Callable[[list[int]], str]) -> str:
    """Each step with its entropy and the stage at which it goes latent. A dash means that it has none."""
    entropy_of_step = dict(zip(row.steps, row.entropies, strict=False))
    stage_of_step = {}
    for stage in range(options.last_stage, 0, -1):  # so that each step is left with its first
        stage_of_step.update(dict.fromkeys(steps_replaced_at(stage, row.replacement_order, options), stage))
    boundaries = sorted({*row.solution, *chain.from_iterable(row.steps)})
    lines = ["Entropy  Stage  Step"]
    for start, end in pairwise(boundaries):
        step = (start, end)
        entropy = f"{entropy_of_step[step]:.3f}" if step in entropy_of_step else "-"
        text = escape_control_characters(decode(row.input_ids[start:end]).strip())
        lines.append(f"{entropy:>7}{stage_of_step.get(step, '-'):>7}  {text}")
    return "\n".join(lines)


def _count_switches(spans: Sequence[TokenRange]) -> int:
    """The paper's #Switch: spans with no text between them count once."""
    touching = sum(previous_end == start for (_, previous_end), (start, _) in pairwise(spans))
    return len(spans) - touching
