"""Makes it safe to launch a run again: both trainers would resume from any checkpoint, and empty their logs."""

import json
import time
from pathlib import Path
from typing import TypedDict

from transformers import PretrainedConfig

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.utils.fingerprint import weights_fingerprint

FORMAT_VERSION = 2
RECORD_FILE = "hyrea_run.json"
_GRADER_OF_FORMAT_1 = 1  # that format does not name the grader


class RunRecord(TypedDict):
    """The content of `RECORD_FILE`, which says which model a folder's checkpoints started from."""

    format_version: int
    starting_model: str  # the fingerprint of its weights
    hyrea: dict[str, int]  # that key of its config
    grader_version: int | None  # of the built-in grader when the run started, or None if it used another


def claim_folder(
    folder: str, resume_from: str | None, model_path: str, folder_setting: str, grader_version: int | None
) -> None:
    """Records the starting model in the folder that a run saves to.

    Checkpoints that are there already must have come from that model too, and so must `resume_from`, a checkpoint that
    the recipe names. `folder_setting` is the recipe's name for the folder, for the error message.
    """
    record = _new_record(model_path, grader_version)
    if resume_from:
        _check_record(Path(resume_from).absolute().parent, record, model_path, "Name the model that it did start from.")
    if any(Path(folder).glob("global_step_*")):
        _check_record(Path(folder), record, model_path, f"Set {folder_setting} to a new folder.")
    else:
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, RECORD_FILE).write_text(json.dumps(record) + "\n")


def keep_log(log: Path) -> None:
    """Moves an earlier launch's log aside, under a name with the time of its last line."""
    if not log.is_file() or log.stat().st_size == 0:
        return
    last_written = time.strftime("%Y%m%d-%H%M%S", time.gmtime(log.stat().st_mtime))
    log.rename(log.with_stem(f"{log.stem}-{last_written}"))


def _new_record(model_path: str, grader_version: int | None) -> RunRecord:
    config, _ = PretrainedConfig.get_config_dict(Path(model_path).expanduser())
    fingerprint = weights_fingerprint(model_path)
    return RunRecord(
        format_version=FORMAT_VERSION, starting_model=fingerprint, hyrea=config["hyrea"], grader_version=grader_version
    )


def _check_record(folder: Path, expected: RunRecord, model_path: str, remedy: str) -> None:
    try:
        stored = json.loads((folder / RECORD_FILE).read_bytes())
        is_newer = stored["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise HyReaError(
            f"{folder} has no readable {RECORD_FILE}, so nothing shows which model its checkpoints started from. If "
            f"you moved them, bring that file along. ({error})"
        ) from error
    if is_newer:
        raise HyReaError(f"The run in {folder} needs a newer hyrea-plugins. Upgrade it.")
    if stored.get("starting_model") != expected["starting_model"] or stored.get("hyrea") != expected["hyrea"]:
        raise HyReaError(f"{folder} holds checkpoints of a run that did not start from {model_path}. {remedy}")
    old_grader = stored.get("grader_version", _GRADER_OF_FORMAT_1)
    new_grader = expected["grader_version"]
    if None not in (old_grader, new_grader) and old_grader != new_grader:
        print(
            f"HyRea: the run in {folder} started with version {old_grader} of the built-in grader, and goes on with "
            f"version {new_grader}, so its rewards and the rows that are left out may change."
        )
