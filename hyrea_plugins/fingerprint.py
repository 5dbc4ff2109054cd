"""Names a model by its weights, wherever its folder is."""

import hashlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

_WEIGHTS = ("*.safetensors", "pytorch_model*.bin", "adapter_model.bin")


def identify_model(name: str, config: Mapping[str, Any]) -> str:
    """A folder's weights, or else the commit on the hub that `config` came from."""
    folder = Path(name).expanduser()
    return fingerprint_model(folder) if folder.is_dir() else config["_commit_hash"]


def fingerprint_model(folder: Path) -> str:
    with ThreadPoolExecutor() as pool:
        digests = pool.map(_digest, sorted(path for pattern in _WEIGHTS for path in folder.glob(pattern)))
        return hashlib.sha256(b"".join(digests)).hexdigest()


def _digest(path: Path) -> bytes:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            digest.update(block)
    return digest.digest()
