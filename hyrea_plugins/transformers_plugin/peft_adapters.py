"""Lets a PEFT adapter carry the `hyrea` key, in adapter_config.json, and hand it to the model that it is loaded on.

An adapter has no generation config, so its key also lists the tokens at which it has learned to stop.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

from ..errors import HyReaError
from ..method.spec import ADAPTER_FORMAT_VERSION, Spec, find_spec
from .saving import add_stop_tokens, stop_tokens

if TYPE_CHECKING:
    from peft import PeftConfig
    from peft.tuners.tuners_utils import BaseTuner
    from transformers import PreTrainedModel

_STOP_IDS = "stop_ids"


def adapter_key(model: PreTrainedModel, spec: Spec) -> dict[str, object]:
    """The `hyrea` key for an adapter that is trained on this model."""
    return {**spec.to_key(), "format_version": ADAPTER_FORMAT_VERSION, _STOP_IDS: stop_tokens(model)}


def write_key(original: Callable[..., dict[str, Any]]) -> Callable[..., dict[str, Any]]:
    """Wraps `PeftConfig.to_dict`, which knows only the config's own fields, so that it saves the key too."""

    @functools.wraps(original)
    def to_dict(config: PeftConfig) -> dict[str, Any]:
        settings = original(config)
        if hasattr(config, "hyrea"):
            return {**settings, "hyrea": config.hyrea}
        return settings

    return to_dict


def read_key(original: MethodType) -> classmethod:
    """Wraps `PeftConfig.from_peft_type`, which would drop the key as unknown, so that it loads the key too."""

    @functools.wraps(original)
    def from_peft_type(cls: type[PeftConfig], **settings: Any) -> PeftConfig:
        key = settings.pop("hyrea", None)
        config = original.__func__(cls, **settings)
        if key is not None:
            config.hyrea = key
        return config

    return classmethod(from_peft_type)


def apply_key(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `BaseTuner.inject_adapter`, so that a HyRea adapter makes its base model a HyRea model."""

    @functools.wraps(original)
    def inject_adapter(tuner: BaseTuner, model: PreTrainedModel, adapter_name: str, *args: Any, **kwargs: Any) -> Any:
        adapter_config = tuner.peft_config[adapter_name]
        adapter_spec = find_spec(adapter_config)
        if adapter_spec is not None:
            _adopt_spec(model, adapter_spec)
            add_stop_tokens(model, adapter_config.hyrea.get(_STOP_IDS, ()))
        return original(tuner, model, adapter_name, *args, **kwargs)

    return inject_adapter


def refuse_native_loading(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps transformers' own `load_adapter`, so that it refuses a HyRea adapter."""

    @functools.wraps(original)
    def load_adapter(model: PreTrainedModel, *args: Any, **kwargs: Any) -> Any:
        result = original(model, *args, **kwargs)
        adapter_configs = getattr(model, "peft_config", {}).values()
        if any(find_spec(config) is not None for config in adapter_configs):
            raise HyReaError(
                "transformers loads this adapter without the markers' rows. Load it with "
                "peft.PeftModel.from_pretrained, or merge it with `llamafactory-cli export`."
            )
        return result

    return load_adapter


def _adopt_spec(model: PreTrainedModel, adapter_spec: Spec) -> None:
    from ..method.markers import set_spec

    model_spec = find_spec(model.config)
    if model_spec is not None and model_spec.marker_ids != adapter_spec.marker_ids:
        raise HyReaError(
            f"The adapter's markers have ids {adapter_spec.marker_ids}, but the model's have {model_spec.marker_ids}. "
            "Load the adapter on the model that it was trained on."
        )
    set_spec(model, adapter_spec)  # the markers' weights come with the adapter
