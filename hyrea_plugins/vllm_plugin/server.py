"""Makes the requests of vLLM's HTTP server treat markers alike, whatever their endpoint and their parsers.

A request's `vllm_xargs` become the `extra_args` of its sampling parameters, which is how a note gets to the engine's
front end.
"""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from ..method.spec import MARKERS, find_spec
from . import compat

if TYPE_CHECKING:
    from pydantic import BaseModel
    from transformers import PreTrainedTokenizerBase
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.entrypoints.openai.completion.protocol import CompletionRequest
    from vllm.entrypoints.openai.completion.serving import OpenAIServingCompletion
    from vllm.renderers.online_renderer import OnlineRenderer
    from vllm.sampling_params import SamplingParams
    from vllm.v1.engine import EngineCoreRequest
    from vllm.v1.engine.detokenizer import IncrementalDetokenizer

_HIDE_MARKERS = "hyrea_hide_markers"
_BAD_WORDS = "hyrea_bad_words"
# The server's own loop can join a token to the wrong beam, and it shows markers whatever the request says.
_NO_BEAM_SEARCH = "A HyRea checkpoint cannot be served with beam search. Turn use_beam_search off, and sample with n."

Handler = Callable[..., Awaitable[object]]


def preprocess_chat(original: Handler) -> Handler:
    """Wraps the step in which parsers adjust a chat request.

    Many turn `skip_special_tokens` off to see their own tokens, and would pass the markers on to the user.
    """

    @functools.wraps(original)
    async def keeping_markers_hidden(
        renderer: OnlineRenderer, request: ChatCompletionRequest, *args: Any, **kwargs: Any
    ) -> object:
        if find_spec(renderer.model_config.hf_config) is None:
            return await original(renderer, request, *args, **kwargs)
        if getattr(request, "use_beam_search", False):
            raise compat.client_error_class()(_NO_BEAM_SEARCH)
        skipped_before = _skips_special_tokens(renderer, request)
        result = await original(renderer, request, *args, **kwargs)
        if skipped_before and not _skips_special_tokens(renderer, request):
            _add_note(request, _HIDE_MARKERS, True)
        return result

    return keeping_markers_hidden


def create_completion(original: Handler) -> Handler:
    """Wraps the handler of /v1/completions. Where that has no field for `bad_words`, it ignores them with no error."""

    @functools.wraps(original)
    async def checked(server: OpenAIServingCompletion, request: CompletionRequest, *args: Any, **kwargs: Any) -> object:
        if find_spec(server.model_config.hf_config) is None:
            return await original(server, request, *args, **kwargs)
        if request.use_beam_search:
            return server.create_error_response(_NO_BEAM_SEARCH)
        ignored_fields = request.model_extra or {}
        bad_words = ignored_fields.get("bad_words")
        if bad_words:
            if not _are_words(bad_words):
                return server.create_error_response("bad_words must be a list of strings, none of them blank.")
            _add_note(request, _BAD_WORDS, bad_words)
        return await original(server, request, *args, **kwargs)

    return checked


def restore_bad_words(params: SamplingParams) -> None:
    """Puts the words that `create_completion` has noted where vLLM looks for them."""
    bad_words = (getattr(params, "extra_args", None) or {}).get(_BAD_WORDS)
    if _are_words(bad_words):
        params.bad_words = bad_words


def _are_words(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(word, str) and word.strip() for word in value)


def _skips_special_tokens(renderer: OnlineRenderer, request: BaseModel) -> bool:
    setting = getattr(request, "skip_special_tokens", None)
    return _skips_by_default(renderer) if setting is None else setting


@functools.cache  # it reads the model's generation config
def _skips_by_default(renderer: OnlineRenderer) -> bool:
    return renderer.model_config.get_diff_sampling_param().get("skip_special_tokens", True)


def _add_note(request: BaseModel, name: str, value: object) -> None:
    notes = getattr(request, "vllm_xargs", None) or {}
    request.vllm_xargs = {**notes, name: value}  # type: ignore[attr-defined]


def new_detokenizer(original: Callable[..., IncrementalDetokenizer]) -> staticmethod:
    """Wraps `IncrementalDetokenizer.from_new_request`, to leave out the markers that a parser would have exposed."""

    def from_new_request(
        tokenizer: PreTrainedTokenizerBase | None, request: EngineCoreRequest
    ) -> IncrementalDetokenizer:
        detokenizer = original(tokenizer, request)
        notes = request.sampling_params.extra_args or {}
        if tokenizer is not None and notes.get(_HIDE_MARKERS):
            marker_ids = tuple(tokenizer.convert_tokens_to_ids(list(MARKERS)))
            detokenizer.__class__ = _detokenizer_class(detokenizer.__class__, marker_ids)
        return detokenizer

    return staticmethod(from_new_request)


@functools.cache
def _detokenizer_class(base: Any, marker_ids: tuple[int, ...]) -> type:
    class HyReaDetokenizer(base):
        def decode_next(self, token_id: int) -> str:
            return "" if token_id in marker_ids else super().decode_next(token_id)

    return HyReaDetokenizer
