"""All that a cold start does before it loads the model to train: checks, data, the schedule and the entropy scores."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from datasets.exceptions import DatasetGenerationError
from llamafactory.model import load_config

from hyrea_plugins.cold_start.curriculum import Schedule
from hyrea_plugins.cold_start.dataset import ScoredRows
from hyrea_plugins.cold_start.entropy_cache import Blocks
from hyrea_plugins.cold_start.options import ColdStartOptions
from hyrea_plugins.cold_start.splitters import splitter_source
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.latent_forward.supported_models import check_model_config

from .checkpoints import RunRecord, choose_checkpoint, make_run_record
from .forward_choice import check_forward
from .logs import logger
from .lora import check_lora
from .recipe import Recipe
from .row_report import check_cutoff, drop_left_out_rows, warn_of_empty_thinking
from .starting_model import StartingModel

if TYPE_CHECKING:
    from datasets import Dataset
    from llamafactory.data.data_utils import DatasetModule
    from llamafactory.hparams import DataArguments, ModelArguments
    from transformers import PreTrainedTokenizerBase, TrainingArguments


@dataclass(frozen=True)
class TrainingData:
    rows: ScoredRows
    schedule: Schedule
    record: RunRecord


@dataclass(frozen=True)
class PreparedData:
    training: TrainingData | None  # None if the recipe only evaluates
    evaluation: ScoredRows | dict[str, ScoredRows] | None  # by name, if the recipe evaluates on each dataset


def prepare_data(
    recipe: Recipe,
    options: ColdStartOptions,
    load_datasets: Callable[[], DatasetModule],
    tokenizer: PreTrainedTokenizerBase,
    model_args: ModelArguments,
    data_args: DataArguments,
    args: TrainingArguments,
) -> PreparedData:
    """Also sets `args.resume_from_checkpoint`. `load_datasets` is LLaMA-Factory's own loader."""
    config = load_config(model_args)
    check_model_config(config)
    check_lora(recipe, config, model_args)
    check_forward(recipe, options, config)
    splitter_source(options.splitter)  # refuses a splitter that cannot be loaded

    datasets = _load_with_clear_errors(load_datasets)
    if args.do_train and not args.resume_from_checkpoint:  # a run that has begun must keep its rows
        check_cutoff(datasets["train_dataset"], data_args.cutoff_len)
    starting_model = StartingModel(tokenizer, model_args, args)
    seed = args.seed if args.data_seed is None else args.data_seed

    def score(dataset: Dataset, blocks: Blocks | None = None) -> ScoredRows:
        entropies = starting_model.score(blocks or Blocks(dataset)) if options.needs_entropies else None
        return ScoredRows(dataset, entropies, options, seed)

    training = None
    if args.do_train:
        dataset = drop_left_out_rows(datasets["train_dataset"], "the training data")
        warn_of_empty_thinking(datasets["train_dataset"])
        blocks = Blocks(dataset)
        schedule = _make_schedule(len(dataset), options, seed, args)
        record = make_run_record(starting_model.fingerprint, blocks.fingerprint, options, schedule)
        args.resume_from_checkpoint = choose_checkpoint(recipe, record, args)  # before scoring, which can take hours
        training = TrainingData(score(dataset, blocks), schedule, record)

    evaluation = datasets.get("eval_dataset")
    if isinstance(evaluation, dict):
        evaluation = {name: score(drop_left_out_rows(dataset, name)) for name, dataset in evaluation.items()}
    elif evaluation is not None:
        evaluation = score(drop_left_out_rows(evaluation, "the evaluation data"))
    starting_model.release()
    return PreparedData(training, evaluation)


def _load_with_clear_errors(load_datasets: Callable[[], DatasetModule]) -> DatasetModule:
    try:
        return load_datasets()
    except DatasetGenerationError as error:
        # If a worker process failed, the cause is the text of its traceback.
        messages = re.findall(r"^[\w.]*(?:Error|Invalid): (.*)", str(error.__cause__), re.MULTILINE)
        raise HyReaError(f"A dataset's file cannot be read: {messages[0] if messages else error.__cause__}") from error
    except KeyError as error:
        raise HyReaError(f"A dataset has no field {error}. Check its `columns` in dataset_info.json.") from error
    except ValueError as error:
        raise HyReaError(f"The data cannot be prepared: {error}") from error


def _make_schedule(row_count: int, options: ColdStartOptions, seed: int, args: TrainingArguments) -> Schedule:
    global_batch = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
    max_updates = args.max_steps if args.max_steps > 0 else None
    schedule = Schedule(row_count, options, args.num_train_epochs, global_batch, seed, max_updates)
    logger.info_rank0(f"HyRea cold start: {sum(schedule.stage_updates)} updates at a global batch of {global_batch}.")
    for stage, (rows, updates) in enumerate(zip(schedule.stage_rows, schedule.stage_updates, strict=True)):
        logger.info_rank0(f"Stage {stage}: {options.describe_stage(stage)}, {rows} rows, {updates} updates.")
    return schedule
