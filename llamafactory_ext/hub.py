"""Reaches the hub as LLaMA-Factory does."""

from typing import Any


def hub_options(model_args: Any) -> dict[str, Any]:
    return {"cache_dir": model_args.cache_dir, "revision": model_args.model_revision, "token": model_args.hf_hub_token}
