"""Reads a local CSV as evaluation and GRPO do. `datasets` takes only UTF-8 with commas, and guesses types."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from datasets import Dataset, concatenate_datasets
from datasets.exceptions import DatasetGenerationError

from hyrea_plugins.data.tables import Table
from hyrea_plugins.errors import HyReaError

from .code_hash import code_hash


def load_csv(paths: Sequence[str], cache_dir: str | None) -> Dataset:
    """The files' rows, as a dataset in the cache on disk. Every cell is text."""
    datasets = []
    for path in map(Path, paths):
        status = path.stat()
        cache_key = f"{status.st_size} {status.st_mtime_ns} {code_hash()}"
        arguments = {"path": str(path.absolute()), "cache_key": cache_key}
        try:
            datasets.append(Dataset.from_generator(_read_rows, gen_kwargs=arguments, cache_dir=cache_dir))
        except DatasetGenerationError as error:
            raise HyReaError(str(error.__cause__)) from error
    return concatenate_datasets(datasets)


def _read_rows(path: str, cache_key: str) -> Iterator[dict[str, str]]:
    """`datasets` caches the rows under a hash of both arguments."""
    table = Table(path)
    for row in table.rows:
        yield {name: row.get(name, "") for name in table.column_names if name}
