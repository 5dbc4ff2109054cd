"""Points EasyR1's data loaders at the prepared problems."""

import copy
import functools
from collections.abc import Callable
from typing import Any


def create_dataloader(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def create(config: Any, *args: Any, **kwargs: Any) -> Any:
        if hasattr(config, "hyrea"):
            from ..problems import Problem, prepare_files

            config = copy.copy(config)
            config.train_files, config.val_files = prepare_files(config, config.hyrea, Problem._asdict)
            config.prompt_key, config.answer_key = Problem._fields
        return stock(config, *args, **kwargs)

    return create
