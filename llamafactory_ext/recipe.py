"""Reads settings from a recipe before LLaMA-Factory has parsed it, and from what `accelerate launch` adds to them."""

import json
import os
from pathlib import Path
from typing import Any

from hyrea_plugins.errors import HyReaError

Recipe = dict[str, Any]  # the YAML file, with the command line's overrides


def read_setting(recipe: Recipe, name: str) -> Any:
    """Returns None if it is not set. A dotted name looks inside a section, which may be a JSON file or JSON text."""
    section, *keys = name.split(".")
    value = recipe.get(section)
    if keys and value and isinstance(value, str):
        try:
            value = json.loads(value if value.startswith("{") else Path(value).read_bytes())
        except (OSError, ValueError) as error:
            raise HyReaError(f"Cannot read `{section}: {value}`: {error}") from error
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def zero_stage(recipe: Recipe) -> int:
    """DeepSpeed's ZeRO stage, or 0 without DeepSpeed."""
    launcher_file = os.environ.get("ACCELERATE_DEEPSPEED_CONFIG_FILE")
    launcher_recipe = {"deepspeed": None if launcher_file == "none" else launcher_file}
    candidates = [
        read_setting(recipe, "deepspeed.zero_optimization.stage"),
        read_setting(launcher_recipe, "deepspeed.zero_optimization.stage"),
        os.environ.get("ACCELERATE_DEEPSPEED_ZERO_STAGE"),
    ]
    return next((int(stage) for stage in map(str, candidates) if stage.isdigit()), 0)


def fsdp_version(recipe: Recipe) -> int | None:
    """1 or 2, or None without FSDP."""
    if not recipe.get("fsdp") and os.environ.get("ACCELERATE_USE_FSDP", "").lower() != "true":
        return None
    in_recipe = read_setting(recipe, "fsdp_config.version") or read_setting(recipe, "fsdp_config.fsdp_version")
    return int(in_recipe or os.environ.get("FSDP_VERSION", 1))


def shards_weights(recipe: Recipe) -> bool:
    return fsdp_version(recipe) is not None or zero_stage(recipe) == 3
