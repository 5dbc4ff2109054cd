"""Tells the user about the rows that `StepProcessor` has marked, and drops those that it could not use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hyrea_plugins.data.left_out import LeftOutRows
from hyrea_plugins.errors import HyReaError

from .logs import logger

if TYPE_CHECKING:
    from datasets import Dataset

MAX_TOO_LONG_SHARE = 0.2


def check_cutoff(dataset: Dataset, cutoff_len: int) -> None:
    """Raises if `cutoff_len` leaves out so many rows that the model would learn only from the easy ones."""
    lengths = sorted(dataset.data.column("left_out_length").drop_null().to_pylist(), reverse=True)
    allowed_count = int(MAX_TOO_LONG_SHARE * len(dataset))
    if len(lengths) > allowed_count:
        raise HyReaError(
            f"`cutoff_len: {cutoff_len}` would leave out {len(lengths):,} of the {len(dataset):,} training rows, which "
            f"is more than {MAX_TOO_LONG_SHARE:.0%}. Set `cutoff_len: {lengths[0]}` to keep them all, or at least "
            f"{lengths[allowed_count]}. To train on short rows only, remove the long ones from the data."
        )


def drop_left_out_rows(dataset: Dataset, name: str) -> Dataset:
    """One message counts them."""
    causes = dataset.data.column("left_out_cause").to_pylist()
    questions = dataset.data.column("left_out_question").to_pylist()
    left_out = LeftOutRows(name)
    kept_rows = []
    for row, (cause, question) in enumerate(zip(causes, questions, strict=True)):
        if cause is None:
            kept_rows.append(row)
        else:
            left_out.add(cause, repr(question))
    message = left_out.report(total_rows=len(dataset))
    if message is None:
        return dataset
    logger.warning_rank0(message)
    return dataset.select(kept_rows, keep_in_memory=True)


def warn_of_empty_thinking(dataset: Dataset) -> None:
    count = dataset.data.column("has_empty_thinking").to_pylist().count(True)
    if count:
        logger.warning_rank0(
            f"{count:,} training rows have no thinking, so they teach this model to leave its thinking empty and to "
            "reason in its answer. To shorten its thinking instead, train on traces that have some."
        )
