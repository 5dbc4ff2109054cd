"""Tools and function calls, from LLaMA-Factory's JSON texts to the messages that chat templates take."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING, NamedTuple

from llamafactory.data.formatter import ToolFormatter
from llamafactory.data.tool_utils import TOOLS

from .chat_template import PROBE_CHAT, Message, TemplateRefusal, render
from .responses import ResponseFormat, UnusableRow

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Tool = dict[str, object]

_RESULT_SEPARATOR = "\n</tool_response>\n<tool_response>\n"  # LLaMA-Factory joins parallel calls' results with it
_TEXT_AND_CALLS = re.compile(r"(?P<text>.*?)<tool_call>(?P<calls>.*)</tool_call>\s*", re.DOTALL)
_THINKING_AND_CALLS = re.compile(r"(?P<text>(?:.*</think>\s*)?)(?P<calls>.*)", re.DOTALL)

_PROBE_NAME = "hyrea_probe_tool"
_PROBE_PARAMETERS = {"type": "object", "properties": {"x": {"type": "string", "description": "A text."}}}
_PROBE_TOOLS = json.dumps([{"name": _PROBE_NAME, "description": "A tool.", "parameters": _PROBE_PARAMETERS}])


class Call(NamedTuple):
    name: str
    arguments: object


def parse_tools(text: str | None) -> list[Tool] | None:
    """The `tools` argument of a chat template, in OpenAI's layout."""
    try:
        tools = json.loads(text or "[]")
        return [tool if "function" in tool else {"type": "function", "function": {**tool}} for tool in tools] or None
    except (ValueError, TypeError) as error:
        raise UnusableRow("have tools that are not a JSON list of functions") from error


def parse_calls(content: str) -> tuple[str, list[Call]]:
    """The text that a function message starts with, such as thinking, and its calls."""
    parts = _TEXT_AND_CALLS.fullmatch(content) or _THINKING_AND_CALLS.fullmatch(content)
    assert parts  # the second pattern matches any text
    try:
        parsed = json.loads(parts["calls"])
        calls = parsed if isinstance(parsed, list) else [parsed]
        return parts["text"], [Call(call["name"], _parse_arguments(call["arguments"])) for call in calls]
    except (ValueError, TypeError, KeyError) as error:
        raise UnusableRow("have a function call that is not JSON with a name and arguments") from error


def call_message(text: str, calls: list[Call]) -> Message:
    tool_calls = [{"type": "function", "function": call._asdict()} for call in calls]
    return {"role": "assistant", "content": text, "tool_calls": tool_calls}


def result_messages(content: str) -> list[Message]:
    return [{"role": "tool", "content": result} for result in content.split(_RESULT_SEPARATOR)]


def writes_tools(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Whether the chat template tells the model of a request's tools."""
    try:
        return _PROBE_NAME in render(tokenizer, PROBE_CHAT, tools=parse_tools(_PROBE_TOOLS))
    except TemplateRefusal:
        return False


def find_call_reader(tokenizer: PreTrainedTokenizerBase, response_format: ResponseFormat) -> ToolFormatter | None:
    """The first of LLaMA-Factory's tool formats that reads a call as the chat template writes it. `api` needs one."""
    tools = parse_tools(_PROBE_TOOLS)
    chat = [*PROBE_CHAT, call_message("", [Call(_PROBE_NAME, {"x": "y"})])]
    try:
        prompt = render(tokenizer, PROBE_CHAT, tools=tools)
        conversation = render(tokenizer, chat, add_generation_prompt=False, tools=tools)
    except TemplateRefusal:
        return None
    response = response_format.read(prompt, conversation) or ""
    readers = (ToolFormatter(tool_format=name) for name in TOOLS)
    return next((reader for reader in readers if reader.extract(response) == [(_PROBE_NAME, '{"x": "y"}')]), None)


def _parse_arguments(arguments: object) -> object:
    """OpenAI's layout has them as a JSON text, and templates take them parsed."""
    return json.loads(arguments) if isinstance(arguments, str) else arguments
