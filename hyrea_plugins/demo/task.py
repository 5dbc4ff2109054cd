"""Word problems in which each day's count depends on the day before."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday")
THINGS = ("apple", "coin", "egg", "marble", "shell", "stamp")
COUNTS = range(1, 10)


@dataclass(frozen=True)
class Event:
    """What can happen to the count in a day."""

    words: str  # for the question
    formula: str  # for the solution, with {} for the count before
    apply: Callable[[int], float]


EVENTS = (
    Event("add 1", "{} + 1", lambda count: count + 1),
    Event("add 2", "{} + 2", lambda count: count + 2),
    Event("add 3", "{} + 3", lambda count: count + 3),
    Event("take 1", "{} - 1", lambda count: count - 1),
    Event("take 2", "{} - 2", lambda count: count - 2),
    Event("take 3", "{} - 3", lambda count: count - 3),
    Event("double them", "{} * 2", lambda count: count * 2),
    Event("halve them", "{} / 2", lambda count: count / 2),
    Event("keep the rest of 10", "10 - {}", lambda count: 10 - count),
)


class _Step(NamedTuple):
    day: str
    event: Event
    before: int
    after: int


def make_problems(problem_count: int, seed: int) -> list[dict[str, str]]:
    """Rows with a `problem`, a `solution` and an `answer`.

    No two have the same arithmetic, so any split of them is held out in more than its wording.
    """
    generator = random.Random(seed)
    rows_by_steps: dict[tuple[_Step, ...], dict[str, str]] = {}
    while len(rows_by_steps) < problem_count:
        steps = _draw_steps(generator)
        thing = generator.choice(THINGS)
        rows_by_steps.setdefault(steps, _write_row(thing, steps))
    rows = list(rows_by_steps.values())
    generator.shuffle(rows)  # the likelier problems tend to be drawn first
    return rows


def _draw_steps(generator: random.Random) -> tuple[_Step, ...]:
    """A step for each day, such that the count stays in `COUNTS`."""
    steps = []
    count = generator.choice(COUNTS)
    for day in DAYS:
        possible_events = [event for event in EVENTS if event.apply(count) in COUNTS]
        event = generator.choice(possible_events)
        next_count = int(event.apply(count))
        steps.append(_Step(day, event, before=count, after=next_count))
        count = next_count
    return tuple(steps)


def _write_row(thing: str, steps: tuple[_Step, ...]) -> dict[str, str]:
    def amount(count: int) -> str:
        return f"{count} {thing}" if count == 1 else f"{count} {thing}s"

    story = " ".join(f"On {step.day} we {step.event.words}." for step in steps)
    reasoning = "".join(
        f"{step.day} leaves {step.event.formula.format(step.before)} = {amount(step.after)}.\n" for step in steps
    )
    answer = steps[-1].after
    return {
        "problem": f"We have {amount(steps[0].before)}. {story} How many now?",
        "solution": f"{reasoning}\\boxed{{{answer}}}",
        "answer": str(answer),
    }
