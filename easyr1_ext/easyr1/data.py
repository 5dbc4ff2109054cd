"""Points EasyR1's data loaders at the prepared problems."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..job import find_job

if TYPE_CHECKING:
    from verl.trainer.config import DataConfig

    from ..options import GrpoOptions


def create_dataloader(original: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(original)
    def create(config: DataConfig, *args: Any, **kwargs: Any) -> object:
        job = find_job(config)
        if job is not None:
            config = _with_prepared_files(config, job.options)
        return original(config, *args, **kwargs)

    return create


def _with_prepared_files(config: DataConfig, options: GrpoOptions) -> DataConfig:
    from hyrea_plugins.data.problems import Problem

    from ..problems import prepare_files

    prepared = copy.copy(config)
    prepared.train_files, prepared.val_files = prepare_files(config, options, Problem._asdict)
    prepared.prompt_key, prepared.answer_key = Problem._fields
    return prepared
