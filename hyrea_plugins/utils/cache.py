"""Where results that can be computed again are kept."""

import os
import uuid
from collections.abc import Callable
from pathlib import Path


def cache_path(name: str) -> Path:
    """Returns the absolute path of `name` in the cache folder: `HYREA_CACHE`, or by default `~/.cache/hyrea`."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("HYREA_CACHE") or user_cache / "hyrea")
    return folder.absolute() / name


def cached_file(name: str, write: Callable[[Path], object]) -> Path:
    """Returns the path of the cache's file of that name. If the file is missing, `write` makes it first."""
    path = cache_path(name)
    if not path.exists():
        write_atomically(path, write)
    return path


def write_atomically(path: Path, write: Callable[[Path], object]) -> None:
    """Has `write` fill a draft and then renames it, so that nobody sees half a file, even if the writer is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"draft-{uuid.uuid4().hex}{path.suffix}")
    try:
        write(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
