"""Lets a PEFT adapter carry the `hyrea` key, in adapter_config.json, and hand it to the model that it is loaded on."""

import functools
from collections.abc import Callable
from typing import Any

from ..errors import HyReaError
from ..method.spec import find_spec


def write_key(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def to_dict(config: Any) -> dict[str, Any]:
        return {**stock(config), "hyrea": config.hyrea} if hasattr(config, "hyrea") else stock(config)

    return to_dict


def read_key(stock: Any) -> Any:
    @functools.wraps(stock)
    def from_peft_type(cls: type, **saved: Any) -> Any:
        key = saved.pop("hyrea", None)
        config = stock.__func__(cls, **saved)
        if key is not None:
            config.hyrea = key
        return config

    return classmethod(from_peft_type)


def apply_key(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def inject_adapter(tuner: Any, model: Any, adapter_name: str, *args: Any, **kwargs: Any) -> Any:
        if spec := find_spec(tuner.peft_config[adapter_name]):
            from ..method.markers import set_spec

            own = find_spec(model.config)
            if own and own.marker_ids != spec.marker_ids:
                raise HyReaError(
                    f"The adapter's markers have ids {spec.marker_ids}, but the model's have {own.marker_ids}. Load "
                    "the adapter on the model that it was trained on."
                )
            set_spec(model, spec)  # the adapter brings the markers' rows
        return stock(tuner, model, adapter_name, *args, **kwargs)

    return inject_adapter


def refuse_native_loading(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def load_adapter(model: Any, *args: Any, **kwargs: Any) -> Any:
        result = stock(model, *args, **kwargs)
        if any(map(find_spec, getattr(model, "peft_config", {}).values())):
            raise HyReaError(
                "transformers loads this adapter without the markers' rows. Load it with "
                "peft.PeftModel.from_pretrained, or merge it with `llamafactory-cli export`."
            )
        return result

    return load_adapter
