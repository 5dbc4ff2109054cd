"""Reads rows from a user's file, a dataset's folder or the hub."""

import csv
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import HyReaError
from .text_files import read_csv, read_json

MAX_FILE_BYTES = 4 << 30
_CSV_SUFFIXES = (".csv", ".tsv", ".txt")  # Excel saves "Unicode Text" as .txt
_FILE_SUFFIXES = (".json", ".jsonl", ".parquet", *_CSV_SUFFIXES)


class Table:
    """All the rows of a source, in memory.

    `source` is a file, or else a dataset's folder or hub id, which may end in `@split`. `config` and `split` apply
    only to a dataset.
    """

    def __init__(self, source: str, config: str | None = None, split: str = "train") -> None:
        self.source = source
        self.rows = _read_rows(source, config, split)
        if not self.rows:
            raise HyReaError(f"{source} has no rows.")
        self.column_names = _column_names(self.rows)

    def find_column(self, key: str) -> list[Any] | None:
        """A column's values, or None if there is no such column.

        A dot in `key` reaches into a nested column. Case counts only where two columns differ in nothing else.
        """
        outer_key, *nested_keys = [key] if key in self.column_names else key.split(".")
        values = _select_column(self.rows, self.column_names, outer_key)
        for nested_key in nested_keys:
            if values is None:
                return None
            values = _select_column(values, _column_names(values), nested_key)
        return values

    def column(self, key: str, remedy: str) -> list[Any]:
        """As `find_column`, but a missing column raises an error that ends with `remedy`."""
        values = self.find_column(key)
        if values is None:
            raise HyReaError(f"{self.source} has no column {key!r}; it has {self.column_names}. {remedy}")
        return values


def _column_names(rows: list[Any]) -> list[str]:
    """The keys that any of the rows has, in the order in which they first appear."""
    return list(dict.fromkeys(name for row in rows if isinstance(row, Mapping) for name in row))


def match_column_name(key: str, column_names: list[str]) -> str | None:
    """The column that `key` names exactly, or else the only one that differs from it just in case or in spaces."""
    if key in column_names:
        return key
    near_matches = [name for name in column_names if name.strip().lower() == key.lower()]
    return near_matches[0] if len(near_matches) == 1 else None


def _select_column(rows: list[Any], column_names: list[str], key: str) -> list[Any] | None:
    name = match_column_name(key, column_names)
    if name is None:
        return None
    return [row.get(name) if isinstance(row, Mapping) else None for row in rows]


def _read_rows(source: str, config: str | None, split: str) -> list[Any]:
    path = Path(source).expanduser()
    if path.suffix.lower() in _FILE_SUFFIXES:
        return _read_file(source, path)
    if path.is_file():
        raise HyReaError(f"{source} must be a .jsonl, .json, .csv, .tsv or .parquet file.")
    return _read_dataset(source, config, split)


def _read_file(source: str, path: Path) -> list[Any]:
    if not path.is_file():
        raise HyReaError(f"There is no file {path.absolute()}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise HyReaError(f"{source} is over {MAX_FILE_BYTES >> 30} GiB, which is too much to read into memory.")
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return _read_parquet(source, path)
    try:
        return read_csv(path) if suffix in _CSV_SUFFIXES else read_json(path)
    except (ValueError, csv.Error) as error:
        raise HyReaError(f"Cannot read {source} as {'CSV' if suffix in _CSV_SUFFIXES else 'JSON'}: {error}") from error


def _read_dataset(source: str, config: str | None, default_split: str) -> list[Any]:
    name, _, named_split = source.partition("@")
    split = named_split or default_split
    with _using_datasets(source):
        import datasets

        is_from_save_to_disk = Path(name, "state.json").exists() or Path(name, "dataset_dict.json").exists()
        if not is_from_save_to_disk:
            return datasets.load_dataset(name, config, split=split).to_list()
        saved = datasets.load_from_disk(name)
        dataset = saved[split] if isinstance(saved, dict) else saved
        return dataset.to_list()


def _read_parquet(source: str, path: Path) -> list[Any]:
    with _using_datasets(source):
        import datasets

        return datasets.Dataset.from_parquet(str(path)).to_list()


@contextmanager
def _using_datasets(source: str) -> Iterator[None]:
    """Checks that the optional package `datasets` is installed, and turns its errors into ours."""
    if find_spec("datasets") is None:
        raise HyReaError(f"Reading {source} needs the package `datasets`, which the extra `eval` installs.")
    try:
        yield
    except Exception as error:  # the hub, Arrow and each format's reader have errors of their own
        raise HyReaError(f"Cannot load {source}: {error.__cause__ or error}") from error
