"""Both trainers resume from whatever their checkpoint folder holds. This stops them when the model has changed."""

import json
from pathlib import Path

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.fingerprint import fingerprint_model

FORMAT_VERSION = 1
RECORD = "hyrea_run.json"


def claim_folder(folder: str, model_path: str, setting: str) -> None:
    """Records the starting model in a folder with no checkpoints, and checks it in one that has some."""
    record, start = Path(folder, RECORD), _fingerprint(model_path)
    if not any(Path(folder).glob("global_step_*")):
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps({"format_version": FORMAT_VERSION, "starting_model": start}) + "\n")
    elif not record.is_file() or json.loads(record.read_bytes())["starting_model"] != start:
        raise HyReaError(
            f"{folder} holds checkpoints of a run that did not start from the weights in {model_path}, and the trainer "
            f"would continue that run. Set {setting} to a new folder."
        )


def _fingerprint(model_path: str) -> str:
    """A model may be moved, but not trained again. A hub id is itself."""
    folder = Path(model_path).expanduser()
    return fingerprint_model(folder) if folder.is_dir() else model_path
