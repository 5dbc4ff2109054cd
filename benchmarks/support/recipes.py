"""Runs the shipped cold-start recipe for the benchmarks that go through LLaMA-Factory."""

import json
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from hyrea_plugins.utils.recipes import RECIPES


def make_recipe(folder: Path, model: str, data: Path, stock: bool, **changes: Any) -> Any:
    """`data` has GSM8K's layout. With `stock`, it is the same recipe as plain SFT."""
    info = {"rows": {"file_name": str(data.resolve()), "columns": {"prompt": "question", "response": "answer"}}}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    settings = {"model_name_or_path": model, "dataset_dir": str(folder), "dataset": "rows", "save_strategy": "no"}
    settings.update(output_dir=str(folder / ("stock" if stock else "hyrea")), stage="sft" if stock else "hyrea")
    recipe: Any = OmegaConf.to_container(OmegaConf.merge(OmegaConf.load(RECIPES / "hyrea_sft.yaml"), settings, changes))
    return {name: value for name, value in recipe.items() if not (stock and name == "hyrea")}
