"""Which steps of a solution must stay in words, so that the model never learns to leave its answer out."""

import re
from collections.abc import Sequence

from ..method.thinking import ANSWER_OPENINGS, find_thinking, tag_texts
from ..reward.answers import last_box
from .selection import TokenRange

_CODE_BLOCK = re.compile(r"(`{3,}|^[ \t]*~{3,}).*?(?:\1|\Z)", re.DOTALL | re.MULTILINE)  # closed or not


def replaceable_steps(
    steps: Sequence[str], token_ranges: Sequence[TokenRange], user_tags: Sequence[str] | None = None
) -> list[TokenRange]:
    """The token ranges of the steps that may go latent. `steps` joins to the solution.

    `user_tags` is the option `hyrea.thinking_tags`.
    """
    is_protected = _protected_characters("".join(steps), user_tags)
    replaceable = []
    step_start = 0
    for step, (first_token, end_token) in zip(steps, token_ranges, strict=True):
        step_end = step_start + len(step)
        if first_token < end_token and is_protected.find(1, step_start, step_end) < 0:
            replaceable.append((first_token, end_token))
        step_start = step_end
    return replaceable


def _protected_characters(solution: str, user_tags: Sequence[str] | None) -> bytearray:
    """A 1 for each character that must stay visible, and so keeps its whole step visible."""
    is_protected = bytearray(len(solution))

    def protect(start: int, end: int) -> None:
        is_protected[start:end] = b"\1" * (end - start)

    thinking = find_thinking(solution, user_tags)
    if thinking is not None and thinking.is_closed:  # all the rest is the user's answer
        protect(0, thinking.start)
        protect(thinking.end, len(solution))
    else:
        for code_block in _CODE_BLOCK.finditer(solution):
            protect(*code_block.span())
        for opening in ANSWER_OPENINGS:
            if opening in solution:
                protect(solution.index(opening), len(solution))

    for tag in tag_texts(user_tags):
        if tag in solution:
            for match in re.finditer(re.escape(tag), solution):
                protect(*match.span())

    box = last_box(solution)
    answer_offset = box[0] if box else len(solution) - 1  # with no box, the last step is the answer
    protect(answer_offset, answer_offset + 1)
    return is_protected
