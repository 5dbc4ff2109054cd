"""Hybrid decoding inside transformers' own `generate`."""

import functools
import inspect
import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch

from ..errors import HyReaError
from ..method.decoding import PLACEHOLDER, ZEROS, DecodingRule
from ..method.spec import Spec, find_spec

# These reorder rows, run the model out of turn, or use a loop of their own. Each maps to its harmless values.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "num_beams": (None, 1),
    "guidance_scale": (None, 1),
    "penalty_alpha": (None, 0),
    "token_healing": (None, False),
    "use_mtp": (None, False),
    "cache_implementation": (None, "dynamic", "offloaded"),
    **dict.fromkeys(("assistant_model", "assistant_early_exit", "prompt_lookup_num_tokens"), (None,)),
    **dict.fromkeys(("constraints", "force_words_ids", "custom_generate", "dola_layers"), (None,)),
    "prefill_chunk_size": (None,),
}


@dataclass
class _Call:
    """One call of `generate`. It is also the logits processor that applies the decoding rule."""

    model: Any
    last: Any  # the module that gives the last hidden states
    spec: Spec
    control: str | None
    hidden: torch.Tensor | None = None  # [rows, 1, hidden], at the last position computed
    rule: DecodingRule | None = None
    depth: torch.Tensor | None = None

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if self.hidden is None:
            raise HyReaError("Another library makes this model skip its forward hooks, so latents cannot be fed.")
        unseen = 1
        if self.rule is None or self.depth is None:
            self.rule = DecodingRule(self.spec, scores.shape[1], scores.device)
            self.depth = input_ids.new_zeros(len(input_ids))
            unseen = len(self.spec.span)  # the prompt may end inside a span
        for token in input_ids[:, -unseen:].T:
            self.depth = self.rule.advance(self.depth, token)
        # Inside a span nothing else is left, so that no temperature can bring it back.
        return self.rule.constrain_(scores.masked_fill(self.depth[:, None] > 0, -torch.inf), self.depth)


_current: ContextVar[_Call | None] = ContextVar("hyrea_generate", default=None)
_hook_lock = threading.Lock()


def hybrid_generate(stock: Callable[..., Any]) -> Callable[..., Any]:
    names = list(inspect.signature(stock).parameters)[1:]

    @functools.wraps(stock)
    def generate(model: Any, *args: Any, **kwargs: Any) -> Any:
        spec = find_spec(model.config)
        if spec is None:
            return stock(model, *args, **kwargs)
        kwargs = dict(**dict(zip(names, args, strict=False)), **kwargs)
        _refuse_inexact_modes(model, kwargs)
        # No hook is on the decoder itself: vLLM 0.36, once it has run in this process, makes that class skip them.
        decoder = model.get_decoder()
        last = getattr(decoder, "norm", decoder)
        with _hook_lock:  # the hooks stay, and do nothing outside a call: other threads may be using them
            if _keep_hidden not in last._forward_hooks.values():
                model.register_forward_pre_hook(_feed_latents, with_kwargs=True)
                last.register_forward_hook(_keep_hidden)
        call = _Call(model, last, spec, kwargs.pop("hyrea_control", None))
        kwargs["logits_processor"] = [*(kwargs.get("logits_processor") or ()), call]
        token = _current.set(call)
        try:
            return stock(model, **kwargs)
        finally:
            _current.reset(token)

    return generate


def refuse_continuous_batching(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def init_continuous_batching(model: Any, *args: Any, **kwargs: Any) -> Any:
        if find_spec(model.config):
            raise HyReaError("A HyRea model cannot generate with continuous batching. Use `generate`, or vLLM.")
        return stock(model, *args, **kwargs)

    return init_continuous_batching


def _refuse_inexact_modes(model: Any, kwargs: dict[str, Any]) -> None:
    configs = (kwargs.get("generation_config"), model.generation_config)
    for name, harmless in _UNSUPPORTED.items():
        saved = (getattr(config, name, None) for config in configs)
        value = kwargs.get(name, next((value for value in saved if value is not None), None))
        if value not in harmless:
            raise HyReaError(f"A HyRea model cannot generate with `{name}`. Use greedy decoding or sampling.")


def _feed_latents(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]] | None:
    call, input_ids = _current.get(), kwargs.get("input_ids")
    if call is None or input_ids is None or model is not call.model or call.control == PLACEHOLDER:
        return None
    is_latent = input_ids == call.spec.latent_id
    if call.control == ZEROS:
        before = input_ids.new_zeros(())
    elif input_ids.shape[1] == 1 and call.hidden is not None:
        before = call.hidden
    elif is_latent.any():
        before = _states_before(call, input_ids, kwargs)
    else:
        return None
    embeddings = call.model.get_input_embeddings()(input_ids)
    inputs = torch.where(is_latent[..., None].to(embeddings.device), before.to(embeddings), embeddings)
    return args, {**kwargs, "input_ids": None, "inputs_embeds": inputs}


def _states_before(call: _Call, input_ids: torch.Tensor, kwargs: dict[str, Any]) -> torch.Tensor:
    """For each position of a prompt that has spans, the hidden state of the position before it."""
    from ..latent_forward.rounds import latent_hidden_states  # transformers is still being imported when this module is

    cache = kwargs.get("past_key_values")
    if cache is not None and cache.get_seq_length():
        raise HyReaError("A prompt with spans cannot continue from `past_key_values`. Pass the whole prompt alone.")
    return latent_hidden_states(call.model, input_ids, kwargs.get("attention_mask")).roll(1, dims=1)


def _keep_hidden(module: Any, args: tuple[Any, ...], output: Any) -> None:
    call = _current.get()
    if call is not None and module is call.last:
        call.hidden = (output if torch.is_tensor(output) else output[0])[..., -1:, :]
