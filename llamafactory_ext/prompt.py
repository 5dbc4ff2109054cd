"""Makes the tokenizer's chat template build the training prompt, so that GRPO and serving ask in the same words."""

import functools
import json
from collections.abc import Callable
from typing import Any

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.spec import LATENT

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


def keep_saved_prompt(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def fix_jinja_template(template: Any, tokenizer: Any) -> None:
        if not (tokenizer.chat_template and LATENT in tokenizer.get_added_vocab()):
            stock(template, tokenizer)

    return fix_jinja_template
