"""Reaches the hub as LLaMA-Factory does."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from llamafactory.hparams import ModelArguments


def hub_options(model_args: ModelArguments) -> dict[str, str | None]:
    """The keyword arguments for `from_pretrained`."""
    return {"cache_dir": model_args.cache_dir, "revision": model_args.model_revision, "token": model_args.hf_hub_token}
