"""Chooses the checkpoint that a cold start resumes from: the last one that this very run finished writing."""

from __future__ import annotations

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from accelerate.utils import gather_object
from transformers.trainer import TRAINER_STATE_NAME

from hyrea_plugins.cold_start.curriculum import Schedule
from hyrea_plugins.cold_start.options import ColdStartOptions
from hyrea_plugins.errors import HyReaError

from .logs import logger
from .recipe import Recipe

if TYPE_CHECKING:
    from transformers import TrainingArguments

RunRecord = dict[str, object]  # what a resumed run must share with the run that wrote its checkpoint

FORMAT_VERSION = 2
RECORD_FILE = "hyrea_cold_start.json"
# What the splitter and the tags do counts as part of the data.
_FREE_TO_CHANGE = ("splitter", "thinking_tags", "two_pass", "gather_share")
_IMPLIED_BY_FORMAT_1 = {"hyrea.share_stages": None}
# How an error names a changed entry whose value is only a hash.
_CHANGED_HASHES = {
    "starting_model": "another starting model",
    "data": "other data, or another prompt, splitter or thinking_tags",
}


def make_run_record(
    model_fingerprint: str, data_fingerprint: str, options: ColdStartOptions, schedule: Schedule
) -> RunRecord:
    """Records the weights that the run began from, and all that decides which examples an update sees."""
    return {
        "starting_model": model_fingerprint,
        "data": data_fingerprint,
        "seed": schedule.seed,
        "global_batch": schedule.global_batch,
        "stage_updates": schedule.stage_updates,
        **{f"hyrea.{name}": value for name, value in asdict(options).items() if name not in _FREE_TO_CHANGE},
    }


def begin_checkpoint(folder: Path, record: RunRecord, has_optimizer: bool) -> None:
    """Writes the run record, and marks the checkpoint as unfinished.

    The trainer writes its state file last, so a checkpoint counts as finished once that file is whole.
    """
    folder.mkdir(parents=True, exist_ok=True)
    (folder / TRAINER_STATE_NAME).unlink(missing_ok=True)
    content = {"format_version": FORMAT_VERSION, "has_optimizer": has_optimizer, "run": record}
    (folder / RECORD_FILE).write_text(json.dumps(content, indent=2) + "\n")


def choose_checkpoint(recipe: Recipe, record: RunRecord, args: TrainingArguments) -> str | None:
    """The folder to resume from, or None for a fresh start. Raises if that checkpoint is from another run.

    LLaMA-Factory has put its own choice in `args`: the one named in the recipe, or else the highest number.
    """
    named = recipe.get("resume_from_checkpoint")
    folder = None
    if isinstance(named, str):
        folder = Path(named)
        if not _is_finished(folder):
            raise HyReaError(f"{named} is not a finished checkpoint: it has no readable {TRAINER_STATE_NAME}.")
    elif args.resume_from_checkpoint:
        folder = _last_finished(Path(args.output_dir))

    names_by_rank = gather_object([folder.name if folder else None])
    if len(set(names_by_rank)) > 1:
        raise HyReaError(
            f"The nodes see different checkpoints in {args.output_dir}. Put it on a shared disk, or set "
            "`save_on_each_node: true` and name a checkpoint that all have in `resume_from_checkpoint`."
        )
    if folder is None:
        return None
    _check_same_run(folder, record)
    return str(folder)


def _last_finished(output_dir: Path) -> Path | None:
    folders = [folder for folder in output_dir.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", folder.name)]
    folders.sort(key=lambda folder: int(folder.name.removeprefix("checkpoint-")), reverse=True)
    for folder in folders:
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


def _check_same_run(folder: Path, record: RunRecord) -> None:
    remedy = "To begin a new run, set another `output_dir`."
    if not (folder / RECORD_FILE).is_file():
        raise HyReaError(f"Cannot resume from {folder}, which is not a cold start's checkpoint. {remedy}")
    saved = json.loads((folder / RECORD_FILE).read_bytes())
    if saved["format_version"] > FORMAT_VERSION:
        raise HyReaError(f"{folder} was written by a newer hyrea-plugins. Upgrade it.")
    if not saved["has_optimizer"]:
        raise HyReaError(f"Cannot resume from {folder}, which `save_only_model` left with no optimizer. {remedy}")
    saved_run = {**_IMPLIED_BY_FORMAT_1, **saved["run"]}
    changes = [
        _CHANGED_HASHES.get(name, f"{name} = {saved_value}")
        for name, saved_value in saved_run.items()
        if record[name] != saved_value
    ]
    if changes:
        raise HyReaError(f"Cannot resume from {folder}, whose run had {', '.join(changes)}. {remedy}")
