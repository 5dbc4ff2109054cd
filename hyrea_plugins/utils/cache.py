"""Where results that can be computed again are kept."""

import os
import uuid
from collections.abc import Callable
from pathlib import Path


def cache_path(name: str) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hyrea"
    return Path(os.environ.get("HYREA_CACHE") or default).absolute() / name


def cached_file(name: str, write: Callable[[Path], object]) -> Path:
    """The cache's file of that name. If it is missing, `write` makes it."""
    path = cache_path(name)
    if not path.exists():
        write_atomically(path, write)
    return path


def write_atomically(path: Path, write: Callable[[Path], object]) -> None:
    """Nobody ever sees half of the file, even if the writer is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"draft-{uuid.uuid4().hex}{path.suffix}")
    try:
        write(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
