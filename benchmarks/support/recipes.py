"""Sets up the shipped cold-start recipe for the benchmarks that go through LLaMA-Factory."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, cast

from omegaconf import OmegaConf

from hyrea_plugins.utils.recipes import RECIPES

if TYPE_CHECKING:
    from llamafactory_ext.recipe import Recipe

SHIPPED_RECIPE = RECIPES / "hyrea_sft.yaml"
_STDOUT = 1
_STDERR = 2


def make_recipe(folder: Path, model: str, data: Path, stock: bool, **changes: object) -> Recipe:
    """Returns the recipe for a file with GSM8K's columns. With `stock`, it is plain SFT with the same settings."""
    write_dataset_info(folder, {"rows": data})
    settings = {
        "stage": "sft" if stock else "hyrea",
        "model_name_or_path": model,
        "dataset_dir": str(folder),
        "dataset": "rows",
        "output_dir": str(folder / ("stock" if stock else "hyrea")),
        "save_strategy": "no",
    }
    merged = OmegaConf.merge(OmegaConf.load(SHIPPED_RECIPE), settings, changes)
    recipe = cast("Recipe", OmegaConf.to_container(merged))
    if stock:
        del recipe["hyrea"]
    return recipe


def write_dataset_info(folder: Path, files_by_name: Mapping[str, Path]) -> None:
    """Registers files that have GSM8K's columns as LLaMA-Factory's datasets, for `dataset_dir: folder`."""
    columns = {"prompt": "question", "response": "answer"}
    datasets = {name: {"file_name": str(path.resolve()), "columns": columns} for name, path in files_by_name.items()}
    (folder / "dataset_info.json").write_text(json.dumps(datasets))


def send_output_to(log: Path) -> None:
    """Appends all that this process prints from now on to a file, so that the trainer's logs do not bury the result."""
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(descriptor, _STDOUT)
    os.dup2(descriptor, _STDERR)
