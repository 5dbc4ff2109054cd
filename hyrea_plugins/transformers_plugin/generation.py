"""Hybrid decoding inside transformers' own `generate`.

The stock loop runs as it is. Two forward hooks apply the input rule (equation 3): `_keep_hidden` keeps the last hidden
state, and `_feed_latents` feeds it in place of a `<latent>`'s embedding. A logits processor applies the decoding rule.
"""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from ..errors import HyReaError
from ..method.decoding import PLACEHOLDER, ZEROS, DecodingRule
from ..method.spec import Spec, find_spec

if TYPE_CHECKING:
    from transformers import PreTrainedModel
    from transformers.utils import ModelOutput

# These options reorder rows, run the model out of turn, or use a loop of their own. Each maps to its harmless values.
_UNSUPPORTED_OPTIONS: dict[str, tuple[object, ...]] = {
    "num_beams": (None, 1),
    "guidance_scale": (None, 1),
    "penalty_alpha": (None, 0),
    "token_healing": (None, False),
    "use_mtp": (None, False),
    "cache_implementation": (None, "dynamic", "offloaded"),
    "assistant_model": (None,),
    "assistant_early_exit": (None,),
    "prompt_lookup_num_tokens": (None,),
    "constraints": (None,),
    "force_words_ids": (None,),
    "custom_generate": (None,),
    "dola_layers": (None,),
    "prefill_chunk_size": (None,),
}


@dataclass
class _GenerateCall:
    """The state of one call of `generate`. It is also the logits processor that applies the decoding rule."""

    model: PreTrainedModel
    final_module: torch.nn.Module  # the one that outputs the last hidden states
    spec: Spec
    control: str | None  # one of `decoding.CONTROLS`, to feed in place of the latents
    last_hidden: torch.Tensor | None = None  # [rows, 1, hidden], at the last position computed
    rule: DecodingRule | None = None
    depth: torch.Tensor | None = None  # [rows]

    def __call__(self, input_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        if self.last_hidden is None:
            raise HyReaError("Another library makes this model skip its forward hooks, so latents cannot be fed.")
        num_new_tokens = 1
        if self.rule is None or self.depth is None:
            self.rule = DecodingRule(self.spec, logits.shape[1], logits.device)
            self.depth = input_ids.new_zeros(len(input_ids))
            num_new_tokens = len(self.spec.span)  # the prompt may end inside a span
        for token_ids in input_ids[:, -num_new_tokens:].T:
            self.depth = self.rule.advance(self.depth, token_ids)
        # Inside a span every other token is removed, so that no temperature can bring it back.
        is_in_span = self.depth[:, None] > 0
        logits = logits.masked_fill(is_in_span, -torch.inf)
        return self.rule.constrain_(logits, self.depth)


_current_call: ContextVar[_GenerateCall | None] = ContextVar("hyrea_generate", default=None)
_hook_lock = threading.Lock()


def hybrid_generate(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `generate`, so that it decodes a HyRea model by the method's rules and any other model as before."""
    parameter_names = list(inspect.signature(original).parameters)[1:]  # without `self`

    @functools.wraps(original)
    def generate(model: PreTrainedModel, *args: Any, **kwargs: Any) -> Any:
        spec = find_spec(model.config)
        if spec is None:
            return original(model, *args, **kwargs)
        named_args = dict(zip(parameter_names, args, strict=False))
        kwargs = dict(**named_args, **kwargs)
        _refuse_unsupported_options(model, kwargs)

        final_module = _install_hooks(model)
        control = kwargs.pop("hyrea_control", None)
        call = _GenerateCall(model, final_module, spec, control)
        user_processors = kwargs.get("logits_processor") or ()
        kwargs["logits_processor"] = [*user_processors, call]
        reset_token = _current_call.set(call)
        try:
            return original(model, **kwargs)
        finally:
            _current_call.reset(reset_token)

    return generate


def refuse_continuous_batching(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def init_continuous_batching(model: PreTrainedModel, *args: Any, **kwargs: Any) -> Any:
        if find_spec(model.config) is not None:
            raise HyReaError("A HyRea model cannot generate with continuous batching. Use `generate`, or vLLM.")
        return original(model, *args, **kwargs)

    return init_continuous_batching


def _refuse_unsupported_options(model: PreTrainedModel, kwargs: dict[str, Any]) -> None:
    for name, harmless_values in _UNSUPPORTED_OPTIONS.items():
        if _option_value(name, model, kwargs) not in harmless_values:
            raise HyReaError(f"A HyRea model cannot generate with `{name}`. Use greedy decoding or sampling.")


def _option_value(name: str, model: PreTrainedModel, kwargs: dict[str, Any]) -> object:
    """Looks in the call's arguments, then in its generation config, and then in the model's."""
    if name in kwargs:
        return kwargs[name]
    value = getattr(kwargs.get("generation_config"), name, None)
    if value is not None:
        return value
    return getattr(model.generation_config, name, None)


def _install_hooks(model: PreTrainedModel) -> torch.nn.Module:
    """Gives the model the two hooks, once, and returns the module that outputs its last hidden states.

    The hooks are never removed, since other threads may be using them. They do nothing outside a call of `generate`.
    """
    decoder = model.get_decoder()
    # The final norm is preferred: once vLLM 0.36 has run in this process, the decoder's class skips its own hooks.
    final_module = getattr(decoder, "norm", decoder)
    with _hook_lock:
        if _keep_hidden not in final_module._forward_hooks.values():
            model.register_forward_pre_hook(_feed_latents, with_kwargs=True)
            final_module.register_forward_hook(_keep_hidden)
    return final_module


def _keep_hidden(module: torch.nn.Module, args: tuple[Any, ...], output: torch.Tensor | ModelOutput) -> None:
    call = _current_call.get()
    if call is not None and module is call.final_module:
        hidden_states = output if torch.is_tensor(output) else output[0]
        call.last_hidden = hidden_states[..., -1:, :]


def _feed_latents(
    model: PreTrainedModel, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """Replaces a forward's `input_ids` with `inputs_embeds` that hold the latents. None leaves the forward as it is."""
    call = _current_call.get()
    input_ids = kwargs.get("input_ids")
    if call is None or input_ids is None or model is not call.model or call.control == PLACEHOLDER:
        return None
    is_latent = input_ids == call.spec.latent_id  # [rows, length]
    if call.control == ZEROS:
        latents = input_ids.new_zeros(())
    elif input_ids.shape[1] == 1 and call.last_hidden is not None:  # a decoding step
        latents = call.last_hidden
    elif is_latent.any():  # a prompt with spans, or a decoding step with no cache
        latents = _previous_hidden_states(model, input_ids, kwargs)
    else:
        return None
    embeddings = model.get_input_embeddings()(input_ids)
    inputs_embeds = torch.where(is_latent[..., None].to(embeddings.device), latents.to(embeddings), embeddings)
    return args, {**kwargs, "input_ids": None, "inputs_embeds": inputs_embeds}


def _previous_hidden_states(model: PreTrainedModel, input_ids: torch.Tensor, kwargs: dict[str, Any]) -> torch.Tensor:
    """Returns, for each position, the last hidden state of the position before it: [rows, length, hidden]."""
    from ..latent_forward.rounds import latent_hidden_states  # transformers is still being imported when this module is

    cache = kwargs.get("past_key_values")
    if cache is not None and cache.get_seq_length():
        raise HyReaError("A prompt with spans cannot continue from `past_key_values`. Pass the whole prompt alone.")
    hidden_states = latent_hidden_states(model, input_ids, kwargs.get("attention_mask"))
    return hidden_states.roll(1, dims=1)
