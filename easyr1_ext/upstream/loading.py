"""Lets verl's other ranks build an empty model under accelerate 1.11, which is the newest that LLaMA-Factory allows."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch

_MARK = "_is_hf_initialized"  # transformers 5 sets it, and accelerate passes it to Parameter(), which fails


def init_weight_context(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def get_context(*args: Any, **kwargs: Any) -> Any:
        return functools.partial(_keeping_marks, stock(*args, **kwargs))

    return get_context


@contextmanager
def _keeping_marks(context: Callable[[], Any]) -> Iterator[None]:
    with context():
        register = torch.nn.Module.register_parameter

        def register_unmarked(module: torch.nn.Module, name: str, parameter: Any) -> None:
            mark = getattr(parameter, "__dict__", {}).pop(_MARK, None)
            register(module, name, parameter)
            if mark is not None:
                setattr(module._parameters[name], _MARK, mark)

        with mock.patch.object(torch.nn.Module, "register_parameter", register_unmarked):
            yield
