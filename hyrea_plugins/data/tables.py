"""Reads rows from a user's file, a dataset's folder or the hub."""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import HyReaError

MAX_FILE_BYTES = 4 << 30
_DECIMAL_COMMA = re.compile(r"-?[\d.]+,\d+ *")  # of spreadsheets that put something else between cells


class Table:
    def __init__(self, source: str, config: str | None = None, split: str = "train") -> None:
        """`source` is a file, or a hub dataset or folder, which may end in `@split`."""
        self.source, self.rows = source, list(_read(source, config, split))
        if not self.rows:
            raise HyReaError(f"{source} has no rows.")
        self.names = _names(self.rows)

    def find(self, key: str) -> list[Any] | None:
        """A column's values. A dot in `key` reaches into a nested column, and case counts only if it has to."""
        values = self.rows
        for part in [key] if key in self.names else key.split("."):
            names = self.names if values is self.rows else _names(values)
            alike = [name for name in names if name.strip().lower() == part.lower()]
            if part not in names and len(alike) != 1:
                return None
            name = part if part in names else alike[0]
            values = [value.get(name) if isinstance(value, Mapping) else None for value in values]
        return values

    def column(self, key: str, remedy: str) -> list[Any]:
        if (values := self.find(key)) is None:
            raise HyReaError(f"{self.source} has no column {key!r}; it has {self.names}. {remedy}")
        return values


def _names(records: list[Any]) -> list[str]:
    return list(dict.fromkeys(name for record in records if isinstance(record, Mapping) for name in record))


def _read(source: str, config: str | None, split: str) -> Iterable[Any]:
    path = Path(source).expanduser()
    suffix = path.suffix.lower()
    if suffix not in (".json", ".jsonl", ".csv", ".parquet"):
        if path.is_file():
            raise HyReaError(f"{source} must be a .jsonl, .json, .csv or .parquet file.")
        name, _, named_split = source.partition("@")
        return _through_datasets(source, lambda datasets: _load(datasets, name, config, named_split or split))
    if not path.is_file():
        raise HyReaError(f"There is no file {path.absolute()}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise HyReaError(f"{source} is over {MAX_FILE_BYTES >> 30} GiB, which is too much to read into memory.")
    if suffix == ".parquet":
        return _through_datasets(source, lambda datasets: datasets.Dataset.from_parquet(str(path)))
    try:  # not through Arrow, which would turn answers into floats or dates, and refuses a mix of numbers and text
        with path.open(encoding="utf-8-sig", newline="" if suffix == ".csv" else None) as file:
            if suffix == ".csv":
                return _csv_rows(list(file))
            text = file.read()
        return json.loads(text) if text.lstrip().startswith("[") else _json_values(text)
    except (ValueError, csv.Error) as error:
        raise HyReaError(f"Cannot read {source} as UTF-8 {suffix[1:].upper()}: {error}") from error


def _load(datasets: Any, name: str, config: str | None, split: str) -> Any:
    if not Path(name, "state.json").exists() and not Path(name, "dataset_dict.json").exists():
        return datasets.load_dataset(name, config, split=split)
    saved = datasets.load_from_disk(name)
    return saved[split] if isinstance(saved, dict) else saved


def _through_datasets(source: str, load: Callable[[Any], Any]) -> list[Any]:
    if find_spec("datasets") is None:
        raise HyReaError(f"Reading {source} needs the package `datasets`, which the extra `eval` installs.")
    try:
        return load(import_module("datasets")).to_list()
    except Exception as error:  # the hub, Arrow and each format's reader have errors of their own
        raise HyReaError(f"Cannot load {source}: {error.__cause__ or error}") from error


def _csv_rows(lines: list[str]) -> list[dict[str, str]]:
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 28))
    delimiter = max(",;\t", key=next(filter(str.strip, lines), "").count)
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    table = [cells for cells in reader if "".join(cells).strip()]
    header = [name.strip() for name in table[0]] if table else []
    if len(header) == 1:
        raise csv.Error(f"the first row, {header[0]!r}, must name the columns, with commas between them.")
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise csv.Error(f"the header has the columns {repeated} twice.")
    for number, cells in enumerate(table):
        if len(cells) > len(header):
            raise csv.Error(f"row {number} has more cells than the header, {header}. Quote cells that hold commas.")
        if delimiter != "," and (unclear := next(filter(_DECIMAL_COMMA.fullmatch, cells), None)):
            raise csv.Error(f"row {number} has {unclear!r}. Write a decimal with a point, and a list as `1, 5`.")
    return [dict(zip(header, cells, strict=False)) for cells in table[1:]]


def _json_values(text: str) -> list[Any]:
    """JSON values one after another, with errors that give the line in the file."""
    values, decoder = [], json.JSONDecoder()
    at = 0
    while (at := json.decoder.WHITESPACE.match(text, at).end()) < len(text):  # type: ignore[attr-defined]
        value, at = decoder.raw_decode(text, at)
        values.append(value)
    return values
