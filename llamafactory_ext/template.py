"""A LLaMA-Factory template that takes its prompts from the tokenizer's chat template, as serving does."""

from __future__ import annotations

import json
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from llamafactory.data import Role, Template
from llamafactory.data.tool_utils import FunctionCall

from hyrea_plugins.method.thinking import Tags, find_thinking

from .chat_template import Message, render
from .responses import REASONING_FIELDS, Response, ResponseFormat, UnusableRow, UserTags, split_thinking
from .tools import call_message, parse_calls, parse_tools, result_messages

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Turn = dict[str, str]  # a message in LLaMA-Factory's layout


class EncodedChat(NamedTuple):
    """A conversation's token ids, and its last response."""

    segments: list[list[int]]  # by turns, ids that the model reads and ids that it learns to write
    response: Response
    token_starts: list[int]  # where each token of the last segment starts, in the response's text


@dataclass
class TokenizerTemplate(Template):
    """Of the fields that it inherits, those for tools, stop words and thinking are used."""

    response_format: ResponseFormat
    saved_system: str  # the chat template's own default; `default_system` overrides it, if it is not empty
    writes_tools: bool  # if the chat template does not, they are written as text, in LLaMA-Factory's format
    thinking_tags: UserTags

    def _encode(
        self, tokenizer: PreTrainedTokenizerBase, messages: list[Turn], system: str | None, tools: str | None
    ) -> list[list[int]]:
        return self.encode_chat(tokenizer, messages, system, tools).segments

    def encode_chat(
        self, tokenizer: PreTrainedTokenizerBase, turns: Sequence[Turn], system: str | None, tools: str | None
    ) -> EncodedChat:
        """All but the last turn get the very ids that a server gives them, as the prompt for that turn."""
        variables = self.request_variables(self.enable_thinking)
        if self.writes_tools:
            variables["tools"] = parse_tools(tools)
        history = self._system_messages(system, tools)
        for turn in turns[:-1]:
            history += self._to_messages(turn)
        prompt = render(tokenizer, history, **variables)
        cuts = self._find_earlier_responses(tokenizer, history, prompt, variables)

        content = turns[-1]["content"]
        if turns[-1]["role"] == Role.FUNCTION:  # which only LLaMA-Factory's own stages train on
            chat = history + self._to_messages(turns[-1])
            call = self.response_format.read(prompt, render(tokenizer, chat, add_generation_prompt=False, **variables))
            if call is None:
                raise UnusableRow("end in a function call, under this chat template")
            content = call
        response = self.response_format.write(prompt, content, self.enable_thinking is not False, self.thinking_tags)
        if not self.enable_thinking and self.response_format.thinking and response.lead.strip():
            prompt += response.lead  # as in LLaMA-Factory, empty thinking is learned only with `enable_thinking: true`
            response = response._replace(lead="")

        prompt_ids, prompt_starts = _tokenize(tokenizer, prompt)
        bounds = [0, *(bisect_left(prompt_starts, cut) for cut in cuts), len(prompt_ids)]
        segments = [prompt_ids[start:end] for start, end in pairwise(bounds)]
        response_text = response.lead + response.solution + self.response_format.ending
        response_ids, token_starts = _tokenize(tokenizer, response_text)
        return EncodedChat([*segments, response_ids], response, token_starts)

    @staticmethod
    def request_variables(enable_thinking: bool | None) -> dict[str, object]:
        """True is also LLaMA-Factory's default, so it stands for whatever the chat template has saved."""
        return {"enable_thinking": False} if enable_thinking is False else {}

    def _system_messages(self, system: str | None, tools: str | None) -> list[Message]:
        system = system or self.default_system
        if not self.writes_tools and parse_tools(tools):
            system = (system or self.saved_system) + self.format_tools.apply(content=tools)[0]
        return [{"role": "system", "content": system}] if system else []

    def _to_messages(self, turn: Turn) -> list[Message]:
        role = turn["role"]
        content = turn["content"]
        if role == Role.OBSERVATION:
            return result_messages(content) if self.writes_tools else [{"role": "user", "content": content}]
        if role == Role.FUNCTION:
            text, calls = parse_calls(content)
            if self.writes_tools:
                return [call_message(text, calls)]
            as_json = [FunctionCall(call.name, json.dumps(call.arguments, ensure_ascii=False)) for call in calls]
            content = text + self.format_function.tool_utils.function_formatter(as_json)
            return [{"role": "assistant", "content": content}]
        layout = self.response_format.thinking
        if role == Role.ASSISTANT and layout and self._has_foreign_thinking(content, layout.tags):
            reasoning, answer = split_thinking(content, layout.tags, self.thinking_tags)
            return [{"role": "assistant", "content": answer, **dict.fromkeys(REASONING_FIELDS, reasoning)}]
        return [{"role": role, "content": content}]

    def _has_foreign_thinking(self, content: str, own_tags: Tags) -> bool:
        """Whether it starts with thinking in other tags than the model's, which the template would not recognize."""
        thinking = find_thinking(content, self.thinking_tags)
        if thinking is None or thinking.tags == own_tags:
            return False
        return thinking.is_closed and content.lstrip().startswith(thinking.tags.opening)

    def _find_earlier_responses(
        self, tokenizer: PreTrainedTokenizerBase, history: list[Message], prompt: str, variables: dict[str, object]
    ) -> list[int]:
        """The start and the end, in `prompt`, of each earlier response that stands there as the model would write it.

        Many templates drop earlier turns' thinking. To learn such a turn would be to learn to answer without thinking.
        """
        ending = self.response_format.ending
        cuts: list[int] = []
        for index, message in enumerate(history):
            if message["role"] != "assistant":
                continue
            earlier_prompt = render(tokenizer, history[:index], **variables)
            start = len(earlier_prompt)
            end = prompt.find(ending, start)
            is_in_place = prompt.startswith(earlier_prompt) and end >= 0 and start >= max(cuts, default=0)
            if is_in_place and self._is_whole(message, prompt[start:end]):
                cuts += [start, end + len(ending)]
        return cuts

    def _is_whole(self, message: Message, written: str) -> bool:
        """Whether the template has kept the message's thinking, or else the empty thinking that stands for it."""
        content = str(message["content"])
        thinking = find_thinking(content, self.thinking_tags)
        reasoning = content[thinking.start : thinking.end] if thinking else str(message.get(REASONING_FIELDS[0], ""))
        if reasoning:
            return reasoning.strip() in written and find_thinking(written, self.thinking_tags) is not None
        return written.startswith(self.response_format.lead)


def _tokenize(tokenizer: PreTrainedTokenizerBase, text: str) -> tuple[list[int], list[int]]:
    """The ids, and where each token starts in the text."""
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    return encoded["input_ids"], [start for start, _ in encoded["offset_mapping"]]
