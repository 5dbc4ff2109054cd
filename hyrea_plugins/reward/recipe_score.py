"""Reads what a recipe's own reward function returned, to tell a right answer from a wrong one.

Such a score has any range, and often pays a wrong answer for its format. So only the full score counts as right.
"""

import math
from collections.abc import Collection, Mapping
from typing import SupportsFloat

from ..errors import HyReaError

# The usual names for an answer's correctness, and then verl's and EasyR1's for the whole score.
_ACCURACY_KEYS = ("accuracy", "acc", "score", "overall")
_TOLERANCE = 1e-6  # of a sum of weights in float32


def is_fully_right(
    entries: Mapping[str, object], accuracy_key: str | None, full_score: float, must_be_sure: bool
) -> bool:
    """Whether the entry for the answer's correctness has the full score.

    A higher value shows that `full_score` is too low, so that a wrong answer could reach it. With `must_be_sure`, that
    raises.
    """
    key = accuracy_key or next(key for key in _ACCURACY_KEYS if key in entries)
    entry = entries.get(key)
    if not isinstance(entry, SupportsFloat):
        raise HyReaError(
            f"The recipe's reward function returned no number under {key!r}, but {dict(entries)!r:.300}. Set "
            "hyrea.accuracy_key to the entry that tells whether the answer is right."
        )
    value = float(entry)
    is_full = math.isclose(value, full_score, rel_tol=_TOLERANCE)
    if must_be_sure and value > full_score and not is_full:
        raise HyReaError(
            f"The recipe's reward function gave {value:g} for {key!r}, above hyrea.full_score of {full_score:g}, so a "
            "wrong answer could pass for right and be paid for its spans. Set hyrea.full_score to what a right answer "
            "gets, or return an entry `accuracy` that is 1 for a right answer only."
        )
    return is_full or value > full_score


def recipe_part_name(name: str, taken_names: Collection[str]) -> str:
    """The name under which an entry of the recipe's reward function is logged."""
    return f"recipe_{name}" if name in taken_names else name
