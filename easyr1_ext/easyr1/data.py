"""Points EasyR1's data loaders at the prepared problems."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..job import GrpoJob, find_job
from ..problems import Row, prepare_files

if TYPE_CHECKING:
    from verl.trainer.config import DataConfig


def create_dataloader(original: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(original)
    def create(config: DataConfig, *args: Any, **kwargs: Any) -> object:
        job = find_job(config)
        if job is not None:
            config = _with_prepared_files(config, job)
        return original(config, *args, **kwargs)

    return create


def _with_prepared_files(config: DataConfig, job: GrpoJob) -> DataConfig:
    prepared = copy.copy(config)
    prepared.train_files, prepared.val_files = prepare_files(config, job, _lay_out)
    prepared.prompt_key = "question"
    prepared.answer_key = "gold"
    return prepared


def _lay_out(row: Row) -> dict[str, object]:
    return {"question": row.question, "gold": row.gold}
