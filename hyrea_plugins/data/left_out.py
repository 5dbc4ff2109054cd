"""Counts the rows of a dataset that cannot be used, so that the user gets one message about all of them."""

from collections import defaultdict

from ..errors import HyReaError

EXAMPLES_SHOWN = 3


class LeftOutRows:
    """The rows of one source that were left out, by cause."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._examples_by_cause: dict[str, list[str]] = defaultdict(list)

    def add(self, cause: str, example: str) -> None:
        """`cause` completes "rows that ...". `example` lets the user find the row, such as "row 7"."""
        self._examples_by_cause[cause].append(example)

    def report(self, total_rows: int) -> str | None:
        """The message for the user, or None if no row was left out. Raises if every row was."""
        count = sum(len(examples) for examples in self._examples_by_cause.values())
        causes = "; ".join(
            f"{len(examples)} that {cause}, such as {', '.join(examples[:EXAMPLES_SHOWN])}"
            for cause, examples in self._examples_by_cause.items()
        )
        if count == total_rows:
            raise HyReaError(f"No row of {self._source} can be used. It has {causes or 'none'}.")
        if count == 0:
            return None
        return f"Left out {count} of {total_rows} rows of {self._source}: {causes}."
