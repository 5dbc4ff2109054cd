"""Makes the tokenizer's chat template build the training prompt, so that GRPO and serving ask in the same words."""

import functools
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import LATENT

_QUESTION = [{"role": "user", "content": "What is 1 + 1?"}]


def save_prompt_as_default(template: Any, tokenizer: Any) -> None:
    """Keeps as much of the model's own chat template as gives LLaMA-Factory's prompt ids."""
    trained, _ = template.encode_oneturn(tokenizer, [*_QUESTION, {"role": "assistant", "content": "2"}])
    own = tokenizer.chat_template if isinstance(tokenizer.chat_template, str) else ""
    system = json.dumps([{"role": "system", "content": template.default_system}], ensure_ascii=False)
    with_system = f"{{% if messages[0]['role'] != 'system' %}}{{% set messages = {system} + messages %}}{{% endif %}}"
    candidates = [own, with_system + own] if own else []
    for candidate in [*candidates, template._get_jinja_template(tokenizer)]:
        text = tokenizer.apply_chat_template(
            _QUESTION, chat_template=candidate, add_generation_prompt=True, tokenize=False
        )
        if tokenizer.encode(text, add_special_tokens=False) == trained:
            tokenizer.chat_template = candidate
            return
    raise HyReaError(
        f"No chat template reproduces this `template`'s prompt, {tokenizer.decode(trained)!r}, so the model would be "
        "asked in other words after training. Choose another `template`."
    )


def keep_saved_prompt(stock: Callable[..., Any]) -> Callable[..., Any]:
    """For a HyRea checkpoint, the saved chat template stays, and its system message is the default."""

    @functools.wraps(stock)
    def get_template_and_fix_tokenizer(tokenizer: Any, data_args: Any) -> Any:
        saved = tokenizer.chat_template
        if not isinstance(saved, str) or LATENT not in tokenizer.get_added_vocab():
            return stock(tokenizer, data_args)
        from llamafactory.data.template import parse_template

        system = parse_template(tokenizer).default_system
        template = stock(tokenizer, data_args)
        tokenizer.chat_template = saved
        return template if data_args.default_system is not None else replace(template, default_system=system)

    return get_template_and_fix_tokenizer
