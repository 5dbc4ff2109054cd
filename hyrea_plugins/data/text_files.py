"""Reads rows from JSON and CSV files, as programs and spreadsheets save them.

These do not go through Arrow, which turns answers into floats or dates and refuses numbers among text.
"""

import csv
import io
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import charset_normalizer

_OTHER_ENCODINGS = ["utf_16", "cp1252"]  # what Excel writes besides UTF-8
_MAX_CELL_CHARACTERS = 1 << 28
_MAX_LINES_ABOVE_HEADER = 100
_CSV_DELIMITERS = (",", ";", "\t", "|")
_DELIMITER_LINE = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)  # tells Excel the delimiter
_DECIMAL_COMMA = re.compile(r"-?[\d.]+,\d+ *")  # as in spreadsheets that put semicolons or tabs between cells
_JSON_WHITESPACE = re.compile(r"[ \t\n\r]*")


def read_csv(path: Path) -> list[dict[str, str]]:
    """Raises a ValueError or a `csv.Error` that says what is wrong with the file."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARACTERS))
    lines = list(io.StringIO(_read_text(path), newline=""))
    if not any(line.strip() for line in lines):
        return []
    header_index, delimiter = _find_header(lines)
    reader = csv.reader(lines[header_index:], delimiter=delimiter, strict=True, skipinitialspace=True)
    header_cells, *records = [cells for cells in reader if "".join(cells).strip()]

    header = [name.strip() for name in header_cells]
    repeated = [name for name, count in Counter(header).items() if name and count > 1]
    if repeated:
        raise csv.Error(f"the header has the columns {repeated} twice.")
    for row, cells in enumerate(records, start=1):
        _check_row(row, cells, header, delimiter)
    return [dict(zip(header, cells, strict=False)) for cells in records]


def _find_header(lines: list[str]) -> tuple[int, str]:
    """The index of the first line that fills two cells or more, and its delimiter. Any lines above it are a title.

    `csv.Sniffer` is no help here: it takes a title, or the commas in the questions, for the file's dialect.
    """
    delimiters: tuple[str, ...] = _CSV_DELIMITERS
    for index, line in enumerate(lines[:_MAX_LINES_ABOVE_HEADER]):
        if named := _DELIMITER_LINE.fullmatch(line):
            delimiters = (named[1],)
            continue
        counts = {delimiter: _count_filled_cells(line, delimiter) for delimiter in delimiters}
        delimiter = max(counts, key=counts.__getitem__)
        if counts[delimiter] > 1:
            return index, delimiter
    raise csv.Error("a row at its top must name the columns, with commas between them.")


def _count_filled_cells(line: str, delimiter: str) -> int:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return sum(any(map(str.isalnum, cell)) for cell in cells)


def _check_row(row: int, cells: list[str], header: list[str], delimiter: str) -> None:
    if len(cells) > len(header):
        raise csv.Error(f"row {row} has more cells than the header, {header}. Quote cells that hold commas.")
    if delimiter == ",":
        return
    for cell in cells:
        if _DECIMAL_COMMA.fullmatch(cell):
            raise csv.Error(f"row {row} has {cell!r}. Write a decimal with a point, and a list as `1, 5`.")


def read_json(path: Path) -> list[Any]:
    """Reads a JSON list, or else JSON values one after another. Raises a ValueError if it is neither.

    The text is not split into lines first, so that an error gives its line in the file.
    """
    text = _read_text(path)
    if text.lstrip().startswith("["):
        return json.loads(text)
    decoder = json.JSONDecoder()
    values = []
    position = _skip_whitespace(text, 0)
    while position < len(text):
        value, end = decoder.raw_decode(text, position)
        values.append(value)
        position = _skip_whitespace(text, end)
    return values


def _skip_whitespace(text: str, position: int) -> int:
    match = _JSON_WHITESPACE.match(text, position)
    return match.end() if match else position


def _read_text(path: Path) -> str:
    """Valid UTF-8 is never second-guessed, since text that is full of symbols can look like noise to the detector."""
    content = path.read_bytes()
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        match = charset_normalizer.from_bytes(content, cp_isolation=_OTHER_ENCODINGS).best()
        if match is None:
            line = content.count(b"\n", 0, error.start) + 1
            raise ValueError(f"line {line} is not UTF-8. Save the file as UTF-8.") from error
    print(f"Reading {path} as {match.encoding}, since it is not UTF-8.")
    return str(match)
