"""How a model writes a response after its generation prompt: its thinking, its answer and the end of its turn."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.thinking import KNOWN_TAGS, Tags, find_thinking, tags_left_open

from .chat_template import PROBE_CHAT, PROBE_QUESTION, Message, TemplateRefusal, render

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

UserTags = tuple[str, ...] | None  # the option `hyrea.thinking_tags`

REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")  # of a message, in data and in templates
_PROBE_REASONING = "HyReaProbeReasoning"
_PROBE_ANSWER = "HyReaProbeAnswer"


class UnusableRow(HyReaError):
    """A row cannot be trained on. `cause` completes "rows that ..."."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"HyRea cannot use conversations that {self.cause}."


class ThinkingLayout(NamedTuple):
    """The texts before and after the thinking, with their whitespace."""

    opening: str
    closing: str

    @classmethod
    def on_own_lines(cls, tags: Tags) -> ThinkingLayout:
        return cls(f"{tags.opening}\n", f"\n{tags.closing}\n\n")

    @property
    def tags(self) -> Tags:
        return Tags(self.opening.strip(), self.closing.strip())

    def is_opened_by(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.tags.opening)

    def is_closed_by(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.tags.closing)


USUAL_LAYOUT = ThinkingLayout.on_own_lines(KNOWN_TAGS[0])


class Response(NamedTuple):
    """The text that follows a generation prompt, up to the end of the turn."""

    lead: str  # what the model writes before an answer that has no thinking, such as `<think></think>`
    solution: str
    thinking_tags: UserTags  # those to look for in the solution


@dataclass(frozen=True)
class ResponseFormat:
    lead: str
    thinking: ThinkingLayout | None  # None if the model does not think in tags
    ending: str  # it holds `stop_token`
    stop_token: str

    def write(self, prompt: str, content: str, keep_thinking: bool, user_tags: UserTags) -> Response:
        """Puts the content's thinking in the model's own tags. If it has none, the content stays as it is."""
        layout = self.thinking
        if layout is None:
            return Response(self.lead, content, user_tags)
        reasoning, answer = split_thinking(content, layout.tags, user_tags)
        if not reasoning or not keep_thinking:
            has_written_lead = layout.is_closed_by(prompt) and layout.tags.closing in self.lead
            return Response("" if has_written_lead else self.lead, answer, user_tags)
        if layout.is_closed_by(prompt):
            raise UnusableRow("have thinking, after a prompt that turns it off")
        opening = "" if layout.is_opened_by(prompt) else layout.opening
        return Response("", opening + reasoning + layout.closing + answer, layout.tags)

    def read(self, prompt: str, conversation: str) -> str | None:
        """The content of a rendered conversation's last turn, or None if that turn does not follow the prompt."""
        if self.thinking and not conversation.startswith(prompt):  # the template writes the tag only in a prompt
            prompt = prompt.rpartition(self.thinking.tags.opening)[0]
        if not prompt or not conversation.startswith(prompt):
            return None
        return conversation[len(prompt) :].removeprefix(self.lead).rsplit(self.ending, 1)[0]


def split_thinking(content: str, own_tags: Tags, user_tags: UserTags) -> tuple[str, str]:
    """The thinking that a message starts with, which may be empty, and the rest. `own_tags` are the model's."""
    content = _drop_blank_thinking(content, user_tags or own_tags)
    thinking = find_thinking(content, user_tags or own_tags)
    if thinking is None:
        return "", content
    if content[: thinking.start].removesuffix(thinking.tags.opening).strip():
        if thinking.tags != own_tags:  # an answer that only mentions a tag
            return "", content
        raise UnusableRow("have text before their thinking")
    answer = content[thinking.end + len(thinking.tags.closing) :]
    if not answer.strip():
        raise UnusableRow("have no answer after their thinking")
    return content[thinking.start : thinking.end].strip(), answer.lstrip("\n")


def read_response_format(
    tokenizer: PreTrainedTokenizerBase, named_layout: ThinkingLayout | None, user_tags: UserTags, **variables: object
) -> ResponseFormat:
    """Finds the format in what the chat template writes. `named_layout` serves if that shows no thinking."""
    prompt = render(tokenizer, PROBE_CHAT, **variables)
    conversation = _render_reply(tokenizer, {}, **variables)
    before_answer, answer, after_answer = conversation.partition(_PROBE_ANSWER)
    if PROBE_QUESTION not in prompt or not answer:
        raise TemplateRefusal("The model's chat template does not write a question and an answer that are plain text.")
    own_layout = _read_thinking_layout(tokenizer, user_tags)
    layout = own_layout or named_layout

    if layout and layout.is_opened_by(prompt):
        lead = layout.closing
    elif layout and not own_layout and not layout.is_closed_by(prompt):
        lead = layout.opening + layout.closing
    else:
        lead = before_answer.removeprefix(prompt) if before_answer.startswith(prompt) else ""
    return ResponseFormat(lead, layout, *_find_ending(tokenizer, after_answer))


def _render_reply(tokenizer: PreTrainedTokenizerBase, fields: Message, **variables: object) -> str:
    reply = {"role": "assistant", "content": _PROBE_ANSWER, **fields}
    return render(tokenizer, [*PROBE_CHAT, reply], add_generation_prompt=False, **variables)


def _read_thinking_layout(tokenizer: PreTrainedTokenizerBase, user_tags: UserTags) -> ThinkingLayout | None:
    """The template shows it by writing a message's reasoning, or by a prompt that ends in a tag."""
    prompt = render(tokenizer, PROBE_CHAT, enable_thinking=True)
    open_tags = tags_left_open(prompt, user_tags)
    conversation = _render_reply(tokenizer, dict.fromkeys(REASONING_FIELDS, _PROBE_REASONING), enable_thinking=True)
    written = re.match(f"{re.escape(prompt)}(.*){_PROBE_REASONING}(.*){_PROBE_ANSWER}", conversation, re.DOTALL)
    if written and written[2].strip():
        if open_tags:
            return ThinkingLayout(prompt[prompt.rindex(open_tags.opening) :], written[2])
        opening = written[1] if written[1].strip() else prompt.split()[-1]  # the prompt opens a tag that we do not know
        return ThinkingLayout(opening, written[2])
    if open_tags:
        return ThinkingLayout.on_own_lines(open_tags)
    return USUAL_LAYOUT if USUAL_LAYOUT.is_closed_by(prompt) else None


def _find_ending(tokenizer: PreTrainedTokenizerBase, after_answer: str) -> tuple[str, str]:
    """The text that ends a turn, and its stop token: the first special token after the answer.

    If the template writes none, the model learns to end with its EOS token.
    """
    added_tokens = tokenizer.added_tokens_decoder
    for token_id in tokenizer.encode(after_answer, add_special_tokens=False):
        token = added_tokens.get(token_id)
        if token is not None and token.special and token.content.strip():
            before, stop_token, after = after_answer.partition(token.content)
            whitespace = after.removesuffix(after.lstrip())
            return before + stop_token + whitespace, stop_token
    return after_answer + tokenizer.eos_token, tokenizer.eos_token


def _drop_blank_thinking(content: str, more_tags: tuple[str, ...]) -> str:
    for opening, closing in (more_tags, *KNOWN_TAGS):
        after_opening = content.lstrip().removeprefix(opening).lstrip()
        if after_opening.startswith(closing):
            return after_opening.removeprefix(closing).lstrip("\n")
    return content
