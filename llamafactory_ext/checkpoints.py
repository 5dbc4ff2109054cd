"""Which checkpoint a cold start resumes from: the last one that was written to its end, by this very run."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object
from transformers.trainer import TRAINER_STATE_NAME

from hyrea_plugins.cold_start.curriculum import ColdStartOptions, Schedule
from hyrea_plugins.cold_start.dataset import logger
from hyrea_plugins.errors import HyReaError

from .checks import Recipe

Record = dict[str, Any]

FORMAT_VERSION = 1
RECORD = "hyrea_cold_start.json"
_HASHED = {"starting_model": "another starting model", "data": "other data, or another prompt or splitter"}
_FREE_TO_CHANGE = ("splitter", "two_pass", "gather_share")  # what a splitter does is part of the data


def make_record(model: str, data: str, options: ColdStartOptions, schedule: Schedule) -> Record:
    """What decides which examples an update sees, and from which weights the run began."""
    return {
        "starting_model": model,
        "data": data,
        "seed": schedule.seed,
        "global_batch": schedule.batch,
        "stage_updates": schedule.stage_updates,
        **{f"hyrea.{name}": value for name, value in asdict(options).items() if name not in _FREE_TO_CHANGE},
    }


def begin_checkpoint(folder: Path, record: Record, has_optimizer: bool) -> None:
    """The trainer writes its state file last, so a checkpoint counts as finished once that file is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / TRAINER_STATE_NAME).unlink(missing_ok=True)
    content = {"format_version": FORMAT_VERSION, "has_optimizer": has_optimizer, "run": record}
    (folder / RECORD).write_text(json.dumps(content, indent=2) + "\n")


def choose_checkpoint(recipe: Recipe, record: Record, args: Any) -> str | None:
    """LLaMA-Factory has put its own choice in `args`: the one named in the recipe, or else the highest number."""
    named = recipe.get("resume_from_checkpoint")
    if isinstance(named, str):
        folder: Path | None = Path(named)
        if not _is_finished(Path(named)):
            raise HyReaError(f"{named} is not a finished checkpoint: it has no readable {TRAINER_STATE_NAME}.")
    else:
        folder = _last_finished(Path(args.output_dir)) if args.resume_from_checkpoint else None
    if len(set(gather_object([folder and folder.name]))) > 1:
        raise HyReaError(
            f"The nodes see different checkpoints in {args.output_dir}. Put it on a shared disk, or set "
            "`save_on_each_node: true` and name a checkpoint that all have in `resume_from_checkpoint`."
        )
    if folder is None:
        return None
    _check_record(folder, record)
    return str(folder)


def _last_finished(output: Path) -> Path | None:
    folders = [folder for folder in output.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", folder.name)]
    for folder in sorted(folders, key=lambda folder: -int(folder.name.partition("-")[2])):
        if _is_finished(folder):
            logger.info_rank0(f"The last finished checkpoint is {folder}.")
            return folder
        logger.warning_rank0(f"Skipping {folder}: the run stopped while writing it.")
    return None


def _is_finished(folder: Path) -> bool:
    try:
        json.loads((folder / TRAINER_STATE_NAME).read_bytes())
    except (FileNotFoundError, ValueError):
        return False
    return True


def _check_record(folder: Path, record: Record) -> None:
    remedy = "To begin a new run, set another `output_dir`."
    if not (folder / RECORD).is_file():
        raise HyReaError(f"Cannot resume from {folder}, which is not a cold start's checkpoint. {remedy}")
    saved = json.loads((folder / RECORD).read_bytes())
    if saved["format_version"] > FORMAT_VERSION:
        raise HyReaError(f"{folder} was written by a newer hyrea-plugins. Upgrade it.")
    if not saved["has_optimizer"]:
        raise HyReaError(f"Cannot resume from {folder}, which `save_only_model` left with no optimizer. {remedy}")
    changes = [_HASHED.get(name, f"{name} = {value}") for name, value in saved["run"].items() if record[name] != value]
    if changes:
        raise HyReaError(f"Cannot resume from {folder}, whose run had {', '.join(changes)}. {remedy}")
