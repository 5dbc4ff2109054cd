"""Renders a tokenizer's chat template, and gives it new defaults.

A default is a line of Jinja in front of the model's own template. So whatever a request brings still wins, and all else
that the template can do, such as tools, stays as it is.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from jinja2 import TemplateError

from hyrea_plugins.errors import HyReaError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Message = Mapping[str, object]

# A template is studied by rendering these, and looking at what surrounds them.
PROBE_QUESTION = "HyReaProbeQuestion"
PROBE_CHAT: list[Message] = [{"role": "user", "content": PROBE_QUESTION}]
_PROBE_SYSTEM = "HyReaProbeSystem"

FIXED_DATE = datetime(2024, 7, 26)  # the one that Llama 3.1 always writes
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(?P<format>.*?)\1\s*\)""")

# transformers drops the newline after a block, so these lines write nothing.
_ADD_SYSTEM = (
    "{%% if messages[0]['role'] in ['user', 'assistant'] %%}"
    "{%% set messages = [{'role': 'system', 'content': %s}] + messages %%}"
    "{%% endif %%}\n"
)
_FOLD_SYSTEM_INTO_QUESTION = (
    "{% if messages[0]['role'] == 'system' %}"
    "{% set first_question = messages[0]['content'] + '\\n\\n' + messages[1]['content'] %}"
    "{% set messages = [{'role': 'user', 'content': first_question}] + messages[2:] %}"
    "{% endif %}\n"
)


class TemplateRefusal(HyReaError):
    """The chat template cannot write a conversation."""


def render(tokenizer: PreTrainedTokenizerBase, messages: Sequence[Message], **variables: object) -> str:
    """The prompt that serving would build. `variables` are a request's, such as `tools` and `enable_thinking`."""
    variables.setdefault("add_generation_prompt", True)
    try:
        return tokenizer.apply_chat_template(list(messages), tokenize=False, **variables)
    except (TemplateError, TypeError) as error:
        raise TemplateRefusal(f"The model's chat template fails: {str(error).rstrip('.')}.") from error


def default_system(tokenizer: PreTrainedTokenizerBase) -> str:
    """The system message that a question gets if it brings none."""
    before, found, after = _render_with_system(tokenizer).partition(_PROBE_SYSTEM)
    prompt = render(tokenizer, PROBE_CHAT)
    if found and prompt.startswith(before) and prompt.endswith(after):
        return prompt[len(before) : len(prompt) - len(after)]
    return ""


def set_default_system(tokenizer: PreTrainedTokenizerBase, system: str | None) -> None:
    """None keeps the template's own. A template with no system role gets the message in front of the first question."""
    if _PROBE_SYSTEM not in _render_with_system(tokenizer):
        _edit(tokenizer, lambda source: _FOLD_SYSTEM_INTO_QUESTION + source)
    if system is not None and system != default_system(tokenizer):
        _edit(tokenizer, lambda source: _ADD_SYSTEM % _literal(system) + source)


def set_default_flag(tokenizer: PreTrainedTokenizerBase, name: str, value: bool) -> None:
    """Sets a variable, such as `enable_thinking`, for requests that do not. A template that lacks it is left alone."""
    line = f"{{% if {name} is not defined %}}{{% set {name} = {_literal(value)} %}}{{% endif %}}\n"
    _edit(tokenizer, lambda source: line + source if name in source and not source.startswith(line) else source)


def end_prompt_without_thinking(tokenizer: PreTrainedTokenizerBase, empty_thinking: str) -> None:
    """Gives `enable_thinking`, off by default, to a template that cannot turn thinking off."""
    ending = (
        f"{{% if add_generation_prompt and not enable_thinking %}}{{{{ {_literal(empty_thinking)} }}}}{{% endif %}}"
    )
    _edit(tokenizer, lambda source: source.removesuffix("\n") + ending)  # Jinja drops a template's last newline


def fix_date(tokenizer: PreTrainedTokenizerBase) -> None:
    """Puts `FIXED_DATE` in place of today's. Otherwise each day would have other prompts, caches and run records."""

    def write_fixed_date(call: re.Match[str]) -> str:
        return _literal(FIXED_DATE.strftime(call["format"]))

    _edit(tokenizer, lambda source: _TODAY.sub(write_fixed_date, source))
    if render(tokenizer, PROBE_CHAT) != render(tokenizer, PROBE_CHAT, strftime_now=FIXED_DATE.strftime):
        raise HyReaError(
            "The model's chat template writes today's date, so a run could not resume on another day. In a copy of the "
            "model, replace the template's call of `strftime_now` with a fixed text."
        )


def _render_with_system(tokenizer: PreTrainedTokenizerBase) -> str:
    """Empty if the template refuses a system message."""
    try:
        return render(tokenizer, [{"role": "system", "content": _PROBE_SYSTEM}, *PROBE_CHAT])
    except TemplateRefusal:
        return ""


def _edit(tokenizer: PreTrainedTokenizerBase, change: Callable[[str], str]) -> None:
    """Some models have several templates, by name, such as one for requests with tools."""
    if isinstance(tokenizer.chat_template, dict):
        tokenizer.chat_template = {name: change(source) for name, source in tokenizer.chat_template.items()}
    else:
        tokenizer.chat_template = change(tokenizer.chat_template)


def _literal(value: str | bool) -> str:
    """Jinja reads JSON's strings and booleans, with their escapes."""
    return json.dumps(value, ensure_ascii=False)
