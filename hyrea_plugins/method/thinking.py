"""Finds the thinking in a response of a model that thinks inside tags, such as DeepSeek-R1, QwQ or Qwen3."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import HyReaError


class Tags(NamedTuple):
    opening: str
    closing: str


KNOWN_TAGS = (
    Tags("<think>", "</think>"),
    Tags("<thinking>", "</thinking>"),
    Tags("<thought>", "</thought>"),
    Tags("<reasoning>", "</reasoning>"),
    Tags("<|begin_of_thought|>", "<|end_of_thought|>"),
    Tags("<seed:think>", "</seed:think>"),
    Tags("[THINK]", "[/THINK]"),
    Tags("<|channel|>analysis<|message|>", "<|end|>"),
)
# Some data marks only the answer. Whatever follows one of these is the answer.
ANSWER_OPENINGS = ("<answer>", "<solution>", "<|begin_of_solution|>")
# Other templates end a whole turn with this, so by itself it shows no thinking.
_AMBIGUOUS_CLOSINGS = ("<|end|>",)


class Thinking(NamedTuple):
    """The characters of a response that are between the tags."""

    tags: Tags
    start: int
    end: int  # the response's length, if the thinking is never closed
    is_closed: bool


def check_user_tags(user_tags: Sequence[str] | None) -> None:
    """Checks the option `hyrea.thinking_tags`."""
    if user_tags is not None and (
        len(set(user_tags)) != 2 or len(user_tags) != 2 or not all(map(str.strip, user_tags))
    ):
        raise HyReaError(
            'hyrea.thinking_tags must be an opening and a different closing tag, such as ["<plan>", "</plan>"]; '
            f"got {list(user_tags)}."
        )


def tags_left_open(prompt: str, user_tags: Sequence[str] | None = None) -> Tags | None:
    """The tags whose opening one the prompt ends in, as R1's and QwQ's prompts do."""
    prompt = prompt.rstrip()
    return next((tags for tags in _all_tags(user_tags) if prompt.endswith(tags.opening)), None)


def find_thinking(response: str, user_tags: Sequence[str] | None = None, prompt: str = "") -> Thinking | None:
    """The response's thinking, or None if it has none. `user_tags` is an opening and a closing tag besides the known.

    The thinking starts with the response if the prompt has opened it, or if a closing tag comes before any opening
    one. Blank thinking, which templates add for a model that is not to think, is passed over.
    """
    tags = tags_left_open(prompt, user_tags)
    start = 0
    while True:
        if tags is None:
            first = _first_tag(response, start, user_tags)
            if first is None:
                return None
            position, tags = first
            if response.startswith(tags.opening, position):
                start = position + len(tags.opening)
        end = response.find(tags.closing, start)
        if end < 0:
            return Thinking(tags, start, len(response), is_closed=False)
        if response[start:end].strip():
            return Thinking(tags, start, end, is_closed=True)
        start = end + len(tags.closing)
        tags = None


def after_thinking(response: str, user_tags: Sequence[str] | None = None, prompt: str = "") -> str | None:
    """What follows the last thinking, since a response may start to think again. None if that is never closed."""
    while thinking := find_thinking(response, user_tags, prompt):
        if not thinking.is_closed:
            return None
        response = response[thinking.end + len(thinking.tags.closing) :]
        prompt = ""
    any_tag = "|".join(map(re.escape, tag_texts(user_tags)))
    return re.sub(rf"\A(?:\s*(?:{any_tag}))+", "", response)  # blank thinking, which `find_thinking` passes over


def tag_texts(user_tags: Sequence[str] | None = None) -> list[str]:
    """Every opening and closing tag of thinking."""
    return [text for tags in _all_tags(user_tags) for text in tags]


def _all_tags(user_tags: Sequence[str] | None) -> tuple[Tags, ...]:
    return KNOWN_TAGS if user_tags is None else (Tags(*user_tags), *KNOWN_TAGS)


def _first_tag(response: str, start: int, user_tags: Sequence[str] | None) -> tuple[int, Tags] | None:
    """The position of the first opening or closing tag from `start` on, and its pair."""
    first = None
    limit = len(response)
    for tags in _all_tags(user_tags):
        for text in tags:
            position = -1 if text in _AMBIGUOUS_CLOSINGS else response.find(text, start, limit + len(text) - 1)
            if position >= 0:
                first = (position, tags)
                limit = position
    return first
