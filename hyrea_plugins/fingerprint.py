"""Names a model by its weights, wherever its folder is."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_WEIGHTS = ("*.safetensors", "pytorch_model*.bin", "adapter_model.bin")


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
