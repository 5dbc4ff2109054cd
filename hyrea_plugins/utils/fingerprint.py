"""Identifies a model by its content, wherever its folder is.

Run records, evaluation runs and the entropy cache store these values, so they must never change.
"""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_WEIGHT_FILES = ("*.safetensors", "pytorch_model*.bin", "adapter_model.bin")
_READ_BYTES = 1 << 22


def weights_fingerprint(model: str) -> str:
    """A hash of a local folder's weight files. For a model on the hub, its commit stands for them."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        return _hash_weight_files(folder)
    return _find_file(model, "config.json").parent.name  # the hub's cache keeps files under `snapshots/COMMIT/`


def model_fingerprint(
    model: str, adapters: Sequence[str] = (), adapter_subfolder: str | None = None, **hub_options: str | None
) -> str:
    """A hash of the weights and the config of a model, and of each adapter that is loaded on it.

    `hub_options` are transformers' `cache_dir`, `revision` and `token`.
    """
    adapter_config = str(Path(adapter_subfolder or "", "adapter_config.json"))
    parts = [(model, "config.json"), *((adapter, adapter_config) for adapter in adapters)]
    digest = hashlib.sha256()
    for name, config_name in parts:
        config_file = _find_file(name, config_name, **hub_options)
        weights = _hash_weight_files(config_file.parent) if Path(name).is_dir() else _hub_location(config_file)
        digest.update(config_file.read_bytes() + weights.encode())
    return digest.hexdigest()


def _find_file(model: str, file_name: str, **hub_options: str | None) -> Path:
    from transformers.utils import cached_file

    return Path(cached_file(model, file_name, **hub_options))


def _hub_location(downloaded_file: Path) -> str:
    """The file's place in the hub's cache, as `/COMMIT/FILE`."""
    return str(downloaded_file).partition("snapshots")[2]


def _hash_weight_files(folder: Path) -> str:
    files = sorted(path for pattern in _WEIGHT_FILES for path in folder.glob(pattern))
    with ThreadPoolExecutor() as threads:
        return hashlib.sha256(b"".join(threads.map(_hash_file, files))).hexdigest()


def _hash_file(path: Path) -> bytes:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_READ_BYTES):
            digest.update(block)
    return digest.digest()
