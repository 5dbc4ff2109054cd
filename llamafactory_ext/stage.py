"""Runs `stage: hyrea` as LLaMA-Factory's SFT workflow, with our data and our trainer.

Other stages are untouched, unless their model is a HyRea checkpoint: that keeps its prompt and its stop token.

Each public function below but `cold_start_job` is a wrapper in the patch table, in the order in which a run reaches
them. This module loads while LLaMA-Factory is still being imported, so the wrappers import the rest as they run.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hyrea_plugins.cold_start.options import ColdStartOptions
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.hook import require
from hyrea_plugins.transformers_plugin.saving import add_stop_tokens, has_markers, stop_tokens
from hyrea_plugins.utils.frameworks import check_version
from hyrea_plugins.utils.recipe_options import parse_options

from .checks import check_recipe
from .recipe import Recipe, fsdp_version, zero_stage

if TYPE_CHECKING:
    from datasets import Dataset
    from llamafactory.data import Template
    from llamafactory.data.converter import DatasetConverter
    from llamafactory.data.processor import DatasetProcessor
    from llamafactory.hparams import DataArguments, ModelArguments
    from peft import LoraConfig, PeftModel
    from transformers import PreTrainedModel, PreTrainedTokenizerBase, Trainer, TrainingArguments

    from .prompt import GetTemplate

Function = Callable[..., Any]


@dataclass
class ColdStartJob:
    recipe: Recipe  # as stock SFT reads it: with `stage: sft`, and no `hyrea:` section
    options: ColdStartOptions
    # What the run finds out on its way, for the wrappers that come later.
    checkpoint: str | None = None  # the one that it resumes from
    new_stop_ids: list[int] = field(default_factory=list)  # those at which the starting model does not stop


_current_job: ContextVar[ColdStartJob | None] = ContextVar("hyrea_cold_start", default=None)


@contextmanager
def cold_start_job(recipe: Recipe) -> Iterator[ColdStartJob]:
    """Checks the recipe and the installation. The wrappers below act only inside this context."""
    if recipe.get("stage") != "hyrea":
        raise HyReaError(
            "Only a recipe with `stage: hyrea` is a cold start and reads `hyrea:` options. Set that stage."
        )
    check_version("llamafactory")
    require("llamafactory", "transformers", "peft", "torch")
    sft_recipe = {**recipe, "stage": "sft"}
    options = parse_options(ColdStartOptions, sft_recipe.pop("hyrea", None))
    check_recipe(sft_recipe, options)
    if fsdp_version(sft_recipe) == 1:
        require("torch-fsdp")
    if zero_stage(sft_recipe) == 3:
        require("deepspeed")

    job = ColdStartJob(sft_recipe, options)
    token = _current_job.set(job)
    try:
        yield job
    finally:
        _current_job.reset(token)


def training_function(original: Callable[[dict[str, Any]], None]) -> Callable[[dict[str, Any]], None]:
    """Opens a job for a recipe that has `stage: hyrea` or `hyrea:` options."""

    @functools.wraps(original)
    def wrapper(config: dict[str, Any]) -> None:
        recipe = config.get("args")
        if not isinstance(recipe, dict) or (recipe.get("stage") != "hyrea" and "hyrea" not in recipe):
            return original(config)
        with cold_start_job(recipe) as job:
            return original({**config, "args": job.recipe})

    return wrapper


def get_template_and_fix_tokenizer(original: GetTemplate) -> GetTemplate:
    """A cold start and a HyRea checkpoint take their prompts from the tokenizer's chat template."""

    @functools.wraps(original)
    def wrapper(tokenizer: PreTrainedTokenizerBase, data_args: DataArguments) -> Template:
        job = _current_job.get()
        if job is None and not (has_markers(tokenizer) and tokenizer.chat_template):
            return original(tokenizer, data_args)
        from .prompt import checkpoint_template, cold_start_template

        if job is None:
            return checkpoint_template(original, tokenizer, data_args)
        return cold_start_template(original, tokenizer, data_args, job.options.thinking_tags)

    return wrapper


def _only_in_a_cold_start(replacement: Function) -> Callable[[Function], Function]:
    """Makes a wrapper that calls `replacement(job, original, ...)` inside a job, and the original outside one."""

    def wrap(original: Function) -> Function:
        @functools.wraps(original, updated=())
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            job = _current_job.get()
            if job is None:
                return original(*args, **kwargs)
            return replacement(job, original, *args, **kwargs)

        return wrapper

    return wrap


@_only_in_a_cold_start
def get_dataset(
    job: ColdStartJob,
    original: Function,
    template: Template,
    model_args: ModelArguments,
    data_args: DataArguments,
    args: TrainingArguments,
    **kwargs: Any,
) -> dict[str, object]:
    """Prepares and scores the data. The workflow passes the result to the trainer, as keyword arguments."""
    from .preparation import prepare_data

    load_datasets = functools.partial(original, template, model_args, data_args, args, **kwargs)
    prepared = prepare_data(job.recipe, job.options, load_datasets, kwargs["tokenizer"], model_args, data_args, args)
    job.checkpoint = args.resume_from_checkpoint if prepared.training else None
    return {"prepared": prepared, "eval_dataset": prepared.evaluation}  # the workflow itself reads the latter's names


@_only_in_a_cold_start
def load_dataset(job: ColdStartJob, original: Function, **kwargs: Any) -> Dataset:
    """Reads local CSV files in the forms in which spreadsheets save them."""
    if kwargs["path"] != "csv" or not kwargs["data_files"]:
        return original(**kwargs)
    from .csv_files import load_csv

    return load_csv(kwargs["data_files"], kwargs["cache_dir"])


@_only_in_a_cold_start
def get_dataset_converter(job: ColdStartJob, original: Function, *args: Any, **kwargs: Any) -> DatasetConverter:
    """Gives a converter that keeps each message's reasoning."""
    from .converter import ReasoningConverter

    return ReasoningConverter(original(*args, **kwargs))


@_only_in_a_cold_start
def get_dataset_processor(job: ColdStartJob, original: Function, *args: Any, **kwargs: Any) -> DatasetProcessor:
    """Gives a processor that also finds each row's steps."""
    from .processor import StepProcessor

    return StepProcessor.from_stock(original(*args, **kwargs), job.options)


def patch_model(original: Function) -> Function:
    """Adds the markers in a cold start, and the stop token to any HyRea model. This comes before any adapter loads."""

    @functools.wraps(original)
    def wrapper(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, *args: Any, **kwargs: Any) -> None:
        original(model, tokenizer, *args, **kwargs)
        job = _current_job.get()
        if job is not None:
            from hyrea_plugins.method.markers import add_markers

            add_markers(model, tokenizer, job.options.latents_at(job.options.last_stage))
            job.new_stop_ids = sorted({tokenizer.eos_token_id} - set(stop_tokens(model)))
        if has_markers(tokenizer):
            add_stop_tokens(model, [tokenizer.eos_token_id])

    return wrapper


@_only_in_a_cold_start
def get_peft_model(job: ColdStartJob, original: Function, model: PreTrainedModel, config: LoraConfig) -> PeftModel:
    """Makes a new adapter train the markers' embeddings too."""
    from .lora import rows_to_train, train_rows

    token_ids = rows_to_train(model.config, job.new_stop_ids, job.checkpoint)
    train_rows(job.recipe, model.config, config, token_ids)
    return original(model, config)


@_only_in_a_cold_start
def make_trainer(job: ColdStartJob, original: Function, **kwargs: Any) -> Trainer:
    from .trainer import ColdStartTrainer

    return ColdStartTrainer(job.recipe, job.options, **kwargs)
