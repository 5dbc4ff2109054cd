"""Makes the tokenizer's chat template build the training prompt, so that GRPO and serving ask in the same words."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import LATENT

if TYPE_CHECKING:
    from llamafactory.data import Template
    from llamafactory.hparams import DataArguments
    from transformers import PreTrainedTokenizerBase

    GetTemplate = Callable[[PreTrainedTokenizerBase, DataArguments], Template]

_QUESTION = {"role": "user", "content": "What is 1 + 1?"}
_ANSWER = {"role": "assistant", "content": "2"}


def save_training_prompt(template: Template, tokenizer: PreTrainedTokenizerBase) -> None:
    """Sets `tokenizer.chat_template` to one that gives the prompt ids that LLaMA-Factory's `template` trains on."""
    training_ids, _ = template.encode_oneturn(tokenizer, [_QUESTION, _ANSWER])
    for chat_template in _candidate_chat_templates(template, tokenizer):
        prompt = tokenizer.apply_chat_template(
            [_QUESTION], chat_template=chat_template, add_generation_prompt=True, tokenize=False
        )
        if tokenizer.encode(prompt, add_special_tokens=False) == training_ids:
            tokenizer.chat_template = chat_template
            return
    raise HyReaError(
        f"No chat template reproduces this `template`'s prompt, {tokenizer.decode(training_ids)!r}, so the model would "
        "be asked in other words after training. Choose another `template`."
    )


def _candidate_chat_templates(template: Template, tokenizer: PreTrainedTokenizerBase) -> list[str]:
    """The model's own, then that with the recipe's default system message, and last the one LLaMA-Factory writes."""
    generated = template._get_jinja_template(tokenizer)
    models_own = tokenizer.chat_template
    if not models_own or not isinstance(models_own, str):
        return [generated]
    system = json.dumps([{"role": "system", "content": template.default_system}], ensure_ascii=False)
    add_system = f"{{% if messages[0]['role'] != 'system' %}}{{% set messages = {system} + messages %}}{{% endif %}}"
    return [models_own, add_system + models_own, generated]


def get_template_and_fix_tokenizer(original: GetTemplate) -> GetTemplate:
    """For a HyRea checkpoint, the saved chat template stays, and its system message becomes the default."""

    @functools.wraps(original)
    def wrapper(tokenizer: PreTrainedTokenizerBase, data_args: DataArguments) -> Template:
        saved_chat_template = tokenizer.chat_template
        if not isinstance(saved_chat_template, str) or LATENT not in tokenizer.get_added_vocab():
            return original(tokenizer, data_args)
        from llamafactory.data.template import parse_template

        saved_system = parse_template(tokenizer).default_system
        template = original(tokenizer, data_args)
        tokenizer.chat_template = saved_chat_template
        if data_args.default_system is not None:
            return template
        return replace(template, default_system=saved_system)

    return wrapper
