"""The part of a response that is graded. GRPO and evaluation share this rule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..method.thinking import after_thinking

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def final_text(
    tokenizer: PreTrainedTokenizerBase,
    response_ids: Sequence[int],
    prompt_ids: Sequence[int] = (),
    thinking_tags: Sequence[str] | None = None,
) -> str | None:
    """The text after the response's thinking, without special tokens. None if the thinking is never closed.

    A response with no thinking is returned whole. The prompt matters since it may have opened the thinking.
    `thinking_tags` is an opening and a closing tag besides the known ones.
    """
    prompt = _decode(tokenizer, prompt_ids, with_special_tokens=True)
    response = _decode(tokenizer, response_ids, with_special_tokens=True)  # the tags may be special tokens
    text = after_thinking(response, thinking_tags, prompt)
    if text is None:
        return None
    if text == response:
        return _decode(tokenizer, response_ids, with_special_tokens=False)
    for token in tokenizer.added_tokens_decoder.values():
        if token.special:
            text = text.replace(token.content, "")
    return text.lstrip()


def _decode(tokenizer: PreTrainedTokenizerBase, token_ids: Sequence[int], with_special_tokens: bool) -> str:
    return tokenizer.decode(
        list(token_ids), skip_special_tokens=not with_special_tokens, clean_up_tokenization_spaces=False
    )
