"""Runs `stage: hyrea` as LLaMA-Factory's SFT workflow, with our data and trainer. Other stages are untouched."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from hyrea_plugins.cold_start.curriculum import ColdStartOptions
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.hook import require
from hyrea_plugins.utils.frameworks import check_version
from hyrea_plugins.utils.recipe_options import parse_options

from .checks import Recipe, check_recipe


@dataclass(frozen=True)
class Job:
    recipe: Recipe  # as stock SFT's
    options: ColdStartOptions


_job: ContextVar[Job | None] = ContextVar("hyrea_cold_start", default=None)


@contextmanager
def cold_start(recipe: Recipe) -> Iterator[Job]:
    """Checks the recipe. Inside, the wrappers below are at work."""
    if recipe.get("stage") != "hyrea":
        raise HyReaError(
            "Only a recipe with `stage: hyrea` is a cold start and reads `hyrea:` options. Set that stage."
        )
    check_version("llamafactory")
    require("llamafactory", "transformers", "peft")
    recipe = {**recipe, "stage": "sft"}
    job = Job(recipe, parse_options(ColdStartOptions, recipe.pop("hyrea", None)))
    check_recipe(recipe, job.options)
    token = _job.set(job)
    try:
        yield job
    finally:
        _job.reset(token)


def training_function(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def train(config: dict[str, Any]) -> None:
        recipe = config.get("args")
        if not isinstance(recipe, dict) or (recipe.get("stage") != "hyrea" and "hyrea" not in recipe):
            return stock(config)
        with cold_start(recipe) as job:
            return stock({**config, "args": job.recipe})

    return train


def _in_a_cold_start(ours: Callable[..., Any]) -> Callable[[Any], Any]:
    """Makes a wrapper from a function of the job, the stock symbol and its arguments."""

    def wrapper(stock: Any) -> Callable[..., Any]:
        @functools.wraps(stock, updated=())
        def either(*args: Any, **kwargs: Any) -> Any:
            job = _job.get()
            return stock(*args, **kwargs) if job is None else ours(job, stock, *args, **kwargs)

        return either

    return wrapper


@_in_a_cold_start
def dataset_processor(job: Job, stock: Any, *args: Any, **kwargs: Any) -> Any:
    from .processor import StepProcessor
    from .prompt import save_prompt_as_default

    plain = stock(*args, **kwargs)
    save_prompt_as_default(plain.template, plain.tokenizer)
    return StepProcessor.like(plain, job.options.splitter)


@_in_a_cold_start
def get_dataset(job: Job, stock: Any, template: Any, model_args: Any, data_args: Any, args: Any, **kwargs: Any) -> Any:
    from .preparation import prepare

    load = functools.partial(stock, template, model_args, data_args, args, **kwargs)
    prepared = prepare(job.recipe, job.options, load, kwargs["tokenizer"], model_args, args)
    return {"prepared": prepared, "eval_dataset": prepared.evaluation}  # the workflow reads the latter's names


@_in_a_cold_start
def patch_model(job: Job, stock: Any, model: Any, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
    from hyrea_plugins.method.markers import add_markers

    stock(model, tokenizer, *args, **kwargs)
    add_markers(model, tokenizer, job.options.span_length())


@_in_a_cold_start
def get_peft_model(job: Job, stock: Any, model: Any, config: Any) -> Any:
    from .lora import train_marker_rows

    train_marker_rows(job.recipe, model.config, config)
    return stock(model, config)


@_in_a_cold_start
def trainer_class(job: Job, stock: Any, **kwargs: Any) -> Any:
    from .trainer import ColdStartTrainer

    return ColdStartTrainer(job.recipe, job.options, **kwargs)
