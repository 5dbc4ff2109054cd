"""Runs `stage: hyrea` as LLaMA-Factory's SFT workflow with our processor and trainer. Other stages are untouched."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from hyrea_plugins.curriculum import ColdStartOptions
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.hook import require
from hyrea_plugins.options import parse_options
from hyrea_plugins.versions import check_version

from .checks import check_recipe

_options: ContextVar[ColdStartOptions | None] = ContextVar("hyrea_cold_start", default=None)


def training_function(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def train(config: dict[str, Any]) -> None:
        recipe = config.get("args")
        if not isinstance(recipe, dict) or (recipe.get("stage") != "hyrea" and "hyrea" not in recipe):
            return stock(config)
        if recipe.get("stage") != "hyrea":
            raise HyReaError("The recipe has `hyrea:` options, which only `stage: hyrea` reads. Set that stage.")
        check_version("llamafactory")
        require("llamafactory", "transformers")
        recipe = {**recipe, "stage": "sft"}
        options = parse_options(ColdStartOptions, recipe.pop("hyrea", None))
        check_recipe(recipe)
        token = _options.set(options)
        try:
            return stock({**config, "args": recipe})
        finally:
            _options.reset(token)

    return train


def dataset_processor(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def get_processor(*args: Any, **kwargs: Any) -> Any:
        plain = stock(*args, **kwargs)
        if _options.get() is None:
            return plain
        from .processor import StepProcessor
        from .prompt import save_prompt_as_default

        save_prompt_as_default(plain.template, plain.tokenizer)
        return StepProcessor(plain.template, plain.tokenizer, plain.processor, plain.data_args)

    return get_processor


def trainer_class(stock: Callable[..., Any]) -> Callable[..., Any]:
    def make_trainer(*args: Any, **kwargs: Any) -> Any:
        options = _options.get()
        if options is None:
            return stock(*args, **kwargs)
        from .trainer import ColdStartTrainer

        return ColdStartTrainer(options, *args, **kwargs)

    return make_trainer
