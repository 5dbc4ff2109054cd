"""All that a cold start does before the model that it trains is loaded: checks, data, the plan and the scores."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from datasets.exceptions import DatasetGenerationError
from llamafactory.model import load_config

from hyrea_plugins.cold_start.curriculum import ColdStartOptions, Schedule
from hyrea_plugins.cold_start.dataset import ScoredRows, logger, usable_rows
from hyrea_plugins.cold_start.entropy_cache import Blocks
from hyrea_plugins.cold_start.splitters import splitter_source
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.latent_forward.supported_models import check_model_config

from .checkpoints import Record, choose_checkpoint, make_record
from .checks import Recipe, shards_weights, two_pass_obstacle
from .lora import check_lora
from .starting_model import StartingModel


@dataclass(frozen=True)
class Training:
    rows: ScoredRows
    schedule: Schedule
    record: Record


@dataclass(frozen=True)
class Prepared:
    training: Training | None
    evaluation: ScoredRows | dict[str, ScoredRows] | None


def prepare(
    recipe: Recipe, options: ColdStartOptions, load: Callable[[], Any], tokenizer: Any, model_args: Any, args: Any
) -> Prepared:
    """`load` is LLaMA-Factory's loader of the datasets. `args` are the training arguments."""
    config = load_config(model_args)
    check_model_config(config)
    check_lora(recipe, config, model_args)
    if (options.two_pass or shards_weights(recipe)) and (obstacle := two_pass_obstacle(recipe, config)):
        raise HyReaError(
            f"ZeRO-3, FSDP and `hyrea.two_pass` train in two passes, which cannot be used with {obstacle}."
        )
    splitter_source(options.splitter)

    datasets = _load(load)
    model = StartingModel(tokenizer, model_args, args)

    def scored(rows: Any, blocks: Blocks | None = None) -> ScoredRows:
        needs_scores = options.max_replaced_steps and options.selection == "entropy"
        return ScoredRows(rows, model.score(blocks or Blocks(rows)) if needs_scores else None, options, _seed(args))

    training = None
    if args.do_train:
        rows = usable_rows(datasets["train_dataset"])
        blocks, schedule = Blocks(rows), _plan(len(rows), options, args)
        record = make_record(model.fingerprint, blocks.fingerprint, options, schedule)
        args.resume_from_checkpoint = choose_checkpoint(recipe, record, args)
        training = Training(scored(rows, blocks), schedule, record)
    evaluation = datasets.get("eval_dataset")
    if isinstance(evaluation, dict):
        evaluation = {name: scored(usable_rows(split)) for name, split in evaluation.items()}
    elif evaluation is not None:
        evaluation = scored(usable_rows(evaluation))
    model.release()
    return Prepared(training, evaluation)


def _load(load: Callable[[], Any]) -> Any:
    try:
        return load()
    except DatasetGenerationError as error:
        # From a worker, the cause is the text of its traceback.
        causes = re.findall(r"^[\w.]*(?:Error|Invalid): (.*)", str(error.__cause__), re.MULTILINE)
        raise HyReaError(f"A dataset's file cannot be read: {causes[0] if causes else error.__cause__}") from error
    except KeyError as error:
        raise HyReaError(f"A dataset has no field {error}. Check its `columns` in dataset_info.json.") from error
    except ValueError as error:
        raise HyReaError(f"The data cannot be prepared: {error}") from error


def _seed(args: Any) -> int:
    return args.seed if args.data_seed is None else args.data_seed


def _plan(rows: int, options: ColdStartOptions, args: Any) -> Schedule:
    batch = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
    schedule = Schedule(
        rows, options, args.num_train_epochs, batch, _seed(args), args.max_steps if args.max_steps > 0 else None
    )
    logger.info_rank0(f"HyRea cold start: {sum(schedule.stage_updates)} updates at a global batch of {batch}.")
    for stage, (count, updates) in enumerate(zip(schedule.stage_rows, schedule.stage_updates, strict=True)):
        logger.info_rank0(f"Stage {stage}: up to {stage} steps replaced, {count} rows, {updates} updates.")
    return schedule
