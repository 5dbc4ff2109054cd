"""Makes it safe to launch a run again: both trainers would resume from any checkpoint, and empty their logs."""

import json
import time
from pathlib import Path
from typing import Any

from transformers import PretrainedConfig

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.utils.fingerprint import weights_fingerprint

FORMAT_VERSION = 1
RECORD = "hyrea_run.json"


def claim_folder(folder: str, loaded: str | None, model_path: str, setting: str) -> None:
    """Records the starting model in the folder that a run saves to.

    Checkpoints that are there already, and the `loaded` one that the recipe names, must have come from that model too.
    """
    start = _describe(model_path)
    if loaded:
        _check(Path(loaded).absolute().parent, start, model_path, "Name the model that it did start from.")
    if any(Path(folder).glob("global_step_*")):
        _check(Path(folder), start, model_path, f"Set {setting} to a new folder.")
    else:
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, RECORD).write_text(json.dumps(start) + "\n")


def keep_log(log: Path) -> None:
    """Moves an earlier launch's log aside, under the time of its last line."""
    if log.is_file() and (status := log.stat()).st_size:
        log.rename(log.with_stem(log.stem + time.strftime("-%Y%m%d-%H%M%S", time.gmtime(status.st_mtime))))


def _check(folder: Path, start: dict[str, Any], model_path: str, remedy: str) -> None:
    try:
        record = json.loads((folder / RECORD).read_bytes())
        is_newer = record["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise HyReaError(
            f"{folder} has no readable {RECORD}, so nothing shows which model its checkpoints started from. If you "
            f"moved them, bring that file along. ({error})"
        ) from error
    if is_newer:
        raise HyReaError(f"The run in {folder} needs a newer hyrea-plugins. Upgrade it.")
    if record != start:
        raise HyReaError(f"{folder} holds checkpoints of a run that did not start from {model_path}. {remedy}")


def _describe(model_path: str) -> dict[str, Any]:
    config, _ = PretrainedConfig.get_config_dict(Path(model_path).expanduser())
    weights = weights_fingerprint(model_path)
    return {"format_version": FORMAT_VERSION, "starting_model": weights, "hyrea": config["hyrea"]}
