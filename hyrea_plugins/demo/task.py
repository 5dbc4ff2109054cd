"""Word problems in which each day's count depends on the day before."""

import random
from collections.abc import Callable
from dataclasses import dataclass

DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday")
THINGS = ("apple", "coin", "egg", "marble", "shell", "stamp")
COUNTS = range(1, 10)


@dataclass(frozen=True)
class Event:
    words: str
    formula: str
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


def make_problems(count: int, seed: int) -> list[dict[str, str]]:
    """No two problems have the same arithmetic, so any split of them is held out in more than its wording."""
    generator = random.Random(seed)
    problems: dict[tuple[int, tuple[Event, ...]], dict[str, str]] = {}
    while len(problems) < count:
        counts, events = [generator.choice(COUNTS)], []
        for _ in DAYS:
            events.append(generator.choice([event for event in EVENTS if event.apply(counts[-1]) in COUNTS]))
            counts.append(int(events[-1].apply(counts[-1])))
        problems.setdefault((counts[0], tuple(events)), _write(generator.choice(THINGS), counts, events))
    shuffled = list(problems.values())
    generator.shuffle(shuffled)  # likely problems are drawn first
    return shuffled


def _write(thing: str, counts: list[int], events: list[Event]) -> dict[str, str]:
    def amount(count: int) -> str:
        return f"{count} {thing}" if count == 1 else f"{count} {thing}s"

    story = " ".join(f"On {day} we {event.words}." for day, event in zip(DAYS, events, strict=True))
    steps = "".join(
        f"{day} leaves {event.formula.format(before)} = {amount(after)}.\n"
        for day, event, before, after in zip(DAYS, events, counts, counts[1:], strict=False)
    )
    return {
        "problem": f"We have {amount(counts[0])}. {story} How many now?",
        "solution": f"{steps}\\boxed{{{counts[-1]}}}",
        "answer": str(counts[-1]),
    }
