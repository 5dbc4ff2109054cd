"""`hyrea score`: a recipe's run up to the point where it would load the model to train, then the forecast."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import yaml
from llamafactory.data import get_template_and_fix_tokenizer
from llamafactory.extras.misc import find_available_port
from llamafactory.model import load_tokenizer
from llamafactory.train import tuner
from llamafactory.train.sft import workflow
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from hyrea_plugins.cold_start.forecast import solution_table, stage_table
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.hook import in_cpu_mode

from .checks import Recipe
from .preparation import Training
from .stage import cold_start

FORECAST_ROWS = 20_000


def run_score(path: Path, overrides: Sequence[str], examples: int) -> None:
    """Starts one process for each GPU, unless a launcher such as torchrun has done that."""
    recipe = read_recipe(path, overrides)
    with cold_start(recipe) as job:
        if not job.options.max_replaced_steps:
            raise HyReaError("With hyrea.max_replaced_steps at 0 no step is replaced, so there is nothing to score.")
    count = _devices()
    if count < 2 or "LOCAL_RANK" in os.environ:
        _score(recipe, examples)
        return
    os.environ.update(WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count), MASTER_ADDR="127.0.0.1")
    os.environ.setdefault("MASTER_PORT", str(find_available_port()))
    torch.multiprocessing.spawn(_rank, (recipe, examples), nprocs=count)


def _devices() -> int:
    if not in_cpu_mode():
        return torch.cuda.device_count()
    from hyrea_plugins.cpu.environment import ranks

    return ranks()


def read_recipe(path: Path, overrides: Sequence[str]) -> Any:
    """As `llamafactory-cli train` does."""
    try:
        return OmegaConf.to_container(OmegaConf.merge(OmegaConf.load(path), OmegaConf.from_cli(list(overrides))))
    except (yaml.YAMLError, OmegaConfBaseException, ValueError, TypeError) as error:
        raise HyReaError(f"Cannot read the recipe {path}: {error}") from error


def _rank(rank: int, recipe: Recipe, examples: int) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    _score(recipe, examples)


def prepare_training(recipe: Recipe) -> tuple[Training, Any]:
    """The recipe's scored rows and schedule, and its tokenizer. Nothing is written to its `output_dir`."""
    unsharded = {name: value for name, value in recipe.items() if name not in ("deepspeed", "fsdp", "fsdp_config")}
    fresh = {"do_train": True, "overwrite_output_dir": True, "resume_from_checkpoint": None}
    with cold_start({**unsharded, **fresh}) as job:
        try:
            model_args, data_args, args, _, _ = tuner.get_train_args(job.recipe)
        except ValueError as error:
            raise HyReaError(f"LLaMA-Factory refuses the recipe: {error}") from error
        parts = load_tokenizer(model_args)
        template = get_template_and_fix_tokenizer(parts["tokenizer"], data_args)
        datasets = workflow.get_dataset(template, model_args, data_args, args, stage="sft", **parts)
    return datasets["prepared"].training, parts["tokenizer"]


def _score(recipe: Recipe, examples: int) -> None:
    training, tokenizer = prepare_training(recipe)
    if int(os.environ.get("RANK", 0)) == 0:
        for row in training.rows.sample(examples) if examples else ():
            print(f"\n{solution_table(row, tokenizer.decode)}")
        rows = training.rows.sample(FORECAST_ROWS)
        print(f"\nMeans over {len(rows):,} of the {len(training.rows):,} solutions:\n")
        print(stage_table(rows, training.schedule, training.rows.options))
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
