"""Structured output: bans spans where a grammar constrains the text, and nowhere else.

vLLM asks the grammar for a mask only where it applies, so the thinking that a reasoning parser leaves free keeps its
spans. The ban has to be ours, since a grammar takes `<start-latent>` for text, and would allow it inside any string.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from . import compat

if TYPE_CHECKING:
    import torch
    from vllm.v1.request import Request
    from vllm.v1.structured_output import StructuredOutputManager
    from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

    from ..method.spec import Spec

_BITS_PER_WORD = 32  # a mask has one bit for each token


def extend_grammars(manager: StructuredOutputManager, spec: Spec) -> None:
    """Extends each grammar that the manager compiles, whatever its backend."""
    method_name = compat.installed_release().create_grammar_method
    original = getattr(manager, method_name)

    def create_grammar(request: Request, *args: Any) -> StructuredOutputGrammar:
        grammar = original(request, *args)
        has_free_text = request.sampling_params.structured_outputs.structural_tag is not None
        grammar.__class__ = _grammar_class(grammar.__class__, spec, manager.tokenizer.eos_token_id, has_free_text)
        grammar.hyrea_accepted = []
        return grammar

    setattr(manager, method_name, create_grammar)


@functools.cache
def _grammar_class(base: Any, spec: Spec, eos_id: int, has_free_text: bool) -> type:
    """`has_free_text` is true of structural tags, as in tool calls, which constrain only what they enclose."""

    def without_markers(tokens: list[int]) -> list[int]:
        return [token for token in tokens if token not in spec.marker_ids]

    class HyReaGrammar(base):
        """Markers are not text, so vLLM's own grammar never sees them."""

        hyrea_accepted: list[int]  # with the markers

        def fill_bitmask(self, bitmask: torch.Tensor, row: int) -> None:
            super().fill_bitmask(bitmask, row)
            words = bitmask.numpy()[row].view("uint32")
            eos_word, eos_bit = divmod(eos_id, _BITS_PER_WORD)
            # A response can end only outside the tags.
            is_free = has_free_text and int(words[eos_word]) >> eos_bit & 1
            if not is_free:
                start_word, start_bit = divmod(spec.start_id, _BITS_PER_WORD)
                words[start_word] = int(words[start_word]) & ~(1 << start_bit)

        def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
            text_tokens = without_markers(tokens)
            if text_tokens and not super().accept_tokens(request_id, text_tokens):
                return False
            self.hyrea_accepted += tokens
            return True

        def rollback(self, num_tokens: int) -> None:
            undone = [self.hyrea_accepted.pop() for _ in range(num_tokens)]
            text_tokens = without_markers(undone)
            if text_tokens:
                super().rollback(len(text_tokens))

        def validate_tokens(self, tokens: list[int]) -> list[int]:
            """The part of a draft before its first token that breaks the grammar."""
            text_indices = [index for index, token in enumerate(tokens) if token not in spec.marker_ids]
            num_valid = len(super().validate_tokens(without_markers(tokens)))
            return tokens if num_valid == len(text_indices) else tokens[: text_indices[num_valid]]

    return HyReaGrammar
