"""`hyrea score`: runs a recipe up to the point where it would load the model to train, then prints the forecast."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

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

from .preparation import TrainingData
from .recipe import Recipe
from .stage import cold_start_job

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

FORECAST_ROWS = 20_000
_SHARDING_SETTINGS = ("deepspeed", "fsdp", "fsdp_config")


def run_score(path: Path, overrides: Sequence[str], example_count: int) -> None:
    """Starts one process for each GPU, unless a launcher such as torchrun has done that."""
    recipe = read_recipe(path, overrides)
    with cold_start_job(recipe) as job:
        if job.options.last_stage == 0:
            raise HyReaError("With hyrea.max_replaced_steps at 0 no step is replaced, so there is nothing to score.")
    device_count = _count_devices()
    if device_count < 2 or "LOCAL_RANK" in os.environ:
        _score_and_print(recipe, example_count)
        return
    os.environ.update(WORLD_SIZE=str(device_count), LOCAL_WORLD_SIZE=str(device_count), MASTER_ADDR="127.0.0.1")
    os.environ.setdefault("MASTER_PORT", str(find_available_port()))
    torch.multiprocessing.spawn(_run_rank, (recipe, example_count), nprocs=device_count)


def read_recipe(path: Path, overrides: Sequence[str]) -> Recipe:
    """Reads a YAML file and `name=value` overrides, as `llamafactory-cli train` does."""
    try:
        merged = OmegaConf.merge(OmegaConf.load(path), OmegaConf.from_cli(list(overrides)))
        return cast(Recipe, OmegaConf.to_container(merged))
    except (yaml.YAMLError, OmegaConfBaseException, ValueError, TypeError) as error:
        raise HyReaError(f"Cannot read the recipe {path}: {error}") from error


def prepare_training(recipe: Recipe) -> tuple[TrainingData, PreTrainedTokenizerBase]:
    """The recipe's scored rows and schedule, and its tokenizer. Nothing is written to its `output_dir`."""
    recipe = {name: value for name, value in recipe.items() if name not in _SHARDING_SETTINGS}
    recipe.update(do_train=True, overwrite_output_dir=True, resume_from_checkpoint=None)  # so that nothing is resumed
    with cold_start_job(recipe) as job:
        try:
            model_args, data_args, args, _, _ = tuner.get_train_args(job.recipe)
        except ValueError as error:
            raise HyReaError(f"LLaMA-Factory refuses the recipe: {error}") from error
        tokenizer_module = load_tokenizer(model_args)
        template = get_template_and_fix_tokenizer(tokenizer_module["tokenizer"], data_args)
        datasets = workflow.get_dataset(template, model_args, data_args, args, stage="sft", **tokenizer_module)
    return datasets["prepared"].training, tokenizer_module["tokenizer"]


def _count_devices() -> int:
    if not in_cpu_mode():
        return torch.cuda.device_count()
    from hyrea_plugins.cpu.environment import ranks

    return ranks()


def _run_rank(rank: int, recipe: Recipe, example_count: int) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    _score_and_print(recipe, example_count)


def _score_and_print(recipe: Recipe, example_count: int) -> None:
    training, tokenizer = prepare_training(recipe)
    if int(os.environ.get("RANK", 0)) == 0:
        if example_count:
            for row in training.rows.sample(example_count):
                print(f"\n{solution_table(row, training.rows.options, tokenizer.decode)}")
        rows = training.rows.sample(FORECAST_ROWS)
        print(f"\nMeans over {len(rows):,} of the {len(training.rows):,} solutions:\n")
        print(stage_table(rows, training.schedule, training.rows.options))
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
