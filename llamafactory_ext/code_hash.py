"""A hash of the code that decides what a row becomes.

`datasets` caches a function's output by the function's name and fields, so it would not notice an edit or an upgrade.
"""

import hashlib
from importlib.metadata import version
from pathlib import Path

import hyrea_plugins

# Whole folders, so that no constant or helper that a row depends on can be missed.
SOURCE_FOLDERS = (
    Path(__file__).parent,
    *(Path(hyrea_plugins.__file__).parent / name for name in ("cold_start", "data", "method", "reward")),
)
_LIBRARIES = ("llamafactory", "transformers", "tokenizers")


def code_hash(user_code: bytes = b"") -> str:
    digest = hashlib.sha256(user_code)
    for folder in SOURCE_FOLDERS:
        for path in sorted(folder.rglob("*.py")):
            digest.update(path.read_bytes())
    for library in _LIBRARIES:
        digest.update(version(library).encode())
    return digest.hexdigest()
