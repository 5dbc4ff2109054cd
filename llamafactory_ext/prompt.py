"""Makes the tokenizer's chat template the one source of prompts, so that training, GRPO and serving ask alike."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import fields, replace
from typing import TYPE_CHECKING

from llamafactory.data import Template
from llamafactory.data.template import ReasoningTemplate

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.transformers_plugin.saving import has_markers

from . import chat_template
from .chat_template import PROBE_CHAT, PROBE_QUESTION, TemplateRefusal, render
from .logs import logger
from .responses import ResponseFormat, ThinkingLayout, UserTags, read_response_format
from .template import TokenizerTemplate
from .tools import find_call_reader, writes_tools

if TYPE_CHECKING:
    from llamafactory.hparams import DataArguments
    from transformers import PreTrainedTokenizerBase

    GetTemplate = Callable[[PreTrainedTokenizerBase, DataArguments], Template]


def cold_start_template(
    get_stock: GetTemplate, tokenizer: PreTrainedTokenizerBase, data_args: DataArguments, tags: UserTags
) -> TokenizerTemplate:
    """Saves the recipe's prompt in the tokenizer's chat template, and returns a template that follows it."""
    has_saved_prompt = has_markers(tokenizer)
    named = _get_named_template(get_stock, tokenizer, data_args)
    if not tokenizer.chat_template or (data_args.template and not _writes_same_turns(named, tokenizer)):
        _replace_chat_template(named, tokenizer, data_args.template)
        has_saved_prompt = False
    system = data_args.default_system
    if system is None and not has_saved_prompt:
        system = named.default_system or None

    try:
        _save_defaults(named, tokenizer, data_args, tags, system)
        return _make_template(named, tokenizer, data_args, tags, system_override="")
    except TemplateRefusal as error:
        raise HyReaError(f"{error} Mend it, or name one of LLaMA-Factory's templates in `template`.") from error


def checkpoint_template(
    get_stock: GetTemplate, tokenizer: PreTrainedTokenizerBase, data_args: DataArguments
) -> TokenizerTemplate:
    """For `chat`, `api`, `export` and other stages. The checkpoint's chat template stays, whatever `template` says."""
    named = _get_named_template(get_stock, tokenizer, data_args)
    return _make_template(named, tokenizer, data_args, None, system_override=data_args.default_system or "")


def _get_named_template(
    get_stock: GetTemplate, tokenizer: PreTrainedTokenizerBase, data_args: DataArguments
) -> Template:
    """LLaMA-Factory's own template, which also adds its special tokens to the tokenizer."""
    stock_args = copy.copy(data_args)
    stock_args.template = data_args.template or "empty"  # its parser fails on many chat templates
    stock_args.default_system = None  # which it would write to a template that the whole process shares
    own_chat_template = tokenizer.chat_template
    named = get_stock(tokenizer, stock_args)
    tokenizer.chat_template = own_chat_template
    return named


def _question_turn(named: Template) -> list[str]:
    """The texts in which the named template asks a question."""
    slots = named.format_user.apply(content=PROBE_QUESTION, idx="0")
    return [slot.strip() for slot in slots if isinstance(slot, str)]


def _writes_same_turns(named: Template, tokenizer: PreTrainedTokenizerBase) -> bool:
    """Whether the named template is LLaMA-Factory's version of the tokenizer's."""
    try:
        prompt = render(tokenizer, PROBE_CHAT)
    except TemplateRefusal:
        return False
    texts = _question_turn(named)
    if texts == [PROBE_QUESTION]:  # which any prompt holds
        return prompt.endswith(PROBE_QUESTION)
    return all(text in prompt for text in texts)


def _replace_chat_template(named: Template, tokenizer: PreTrainedTokenizerBase, name: str | None) -> None:
    if tokenizer.chat_template:
        logger.warning_rank0(f"`template: {name}` is not this model's format, so it replaces the chat template.")
    elif name is None:
        logger.warning_rank0("The model has no chat template and the recipe no `template`, so prompts are bare text.")
    refusal = HyReaError(f"`template: {name}` cannot be saved as a chat template. Choose another `template`.")
    try:
        # It would garble a system message's backslashes, so that is added afterwards.
        tokenizer.chat_template = replace(named, default_system="")._get_jinja_template(tokenizer)
    except ValueError as error:
        raise refusal from error
    if not _writes_same_turns(named, tokenizer):
        raise refusal


def _save_defaults(
    named: Template, tokenizer: PreTrainedTokenizerBase, data_args: DataArguments, tags: UserTags, system: str | None
) -> None:
    chat_template.fix_date(tokenizer)
    chat_template.set_default_system(tokenizer, system)
    if data_args.enable_thinking is False:
        response_format = _read_format(named, tokenizer, data_args, tags)
        if response_format.thinking and response_format.lead.strip():
            chat_template.end_prompt_without_thinking(tokenizer, response_format.lead)
    chat_template.set_default_flag(tokenizer, "enable_thinking", data_args.enable_thinking is not False)
    if data_args.preserve_thinking:
        chat_template.set_default_flag(tokenizer, "preserve_thinking", True)


def _read_format(
    named: Template, tokenizer: PreTrainedTokenizerBase, data_args: DataArguments, tags: UserTags
) -> ResponseFormat:
    variables = TokenizerTemplate.request_variables(data_args.enable_thinking)
    named_layout = ThinkingLayout(*named.thought_words) if isinstance(named, ReasoningTemplate) else None
    response_format = read_response_format(tokenizer, named_layout, tags, **variables)
    layout = response_format.thinking
    if layout is None or named_layout or data_args.template is None:
        return response_format
    # A template such as `qwen3_nothink` asks for responses as the data has them. The prompt must allow that.
    prompt = render(tokenizer, PROBE_CHAT, **variables)
    if layout.is_opened_by(prompt) or layout.is_closed_by(prompt):
        return response_format
    return replace(response_format, thinking=None, lead="")


def _make_template(
    named: Template, tokenizer: PreTrainedTokenizerBase, data_args: DataArguments, tags: UserTags, system_override: str
) -> TokenizerTemplate:
    """Also makes the token that ends a turn the tokenizer's EOS token, where vLLM and the GRPO trainers look for it."""
    response_format = _read_format(named, tokenizer, data_args, tags)
    tokenizer.eos_token = response_format.stop_token

    inherited = {field.name: getattr(named, field.name) for field in fields(Template)}
    inherited.update(default_system=system_override, enable_thinking=data_args.enable_thinking, efficient_eos=False)
    has_tools = writes_tools(tokenizer)
    if has_tools and data_args.template is None and data_args.tool_format is None:
        inherited["format_tools"] = find_call_reader(tokenizer, response_format) or named.format_tools
    return TokenizerTemplate(
        **inherited,
        response_format=response_format,
        saved_system=chat_template.default_system(tokenizer),
        writes_tools=has_tools,
        thinking_tags=tags,
    )
