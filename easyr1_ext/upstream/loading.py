"""Lets verl's other ranks build an empty model under accelerate 1.11, which is the newest that LLaMA-Factory allows.

transformers 5 marks each parameter that it has loaded. accelerate's `init_empty_weights` passes that mark on to
`Parameter()`, which fails. Installing this package with LLaMA-Factory is what holds accelerate back, and that would
break stock jobs too. So this wrapper applies to every verl job. It changes no weight.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

from torch import nn

_MARK = "_is_hf_initialized"

ContextFactory = Callable[[], AbstractContextManager[object]]


def init_weight_context(original: Callable[..., ContextFactory]) -> Callable[..., ContextFactory]:
    """Wraps `get_init_weight_context_manager`, which picks the context in which a rank loads the model."""

    @functools.wraps(original)
    def get_context(*args: Any, **kwargs: Any) -> ContextFactory:
        return functools.partial(_hide_marks, original(*args, **kwargs))

    return get_context


@contextmanager
def _hide_marks(make_context: ContextFactory) -> Iterator[None]:
    """Enters verl's context, and takes the mark off each parameter while that parameter is being registered."""
    with make_context():
        original = nn.Module.register_parameter  # by now, this may be accelerate's

        def register_parameter(module: nn.Module, name: str, parameter: nn.Parameter | None) -> None:
            mark = getattr(parameter, "__dict__", {}).pop(_MARK, None)
            original(module, name, parameter)
            if mark is not None:
                setattr(getattr(module, name), _MARK, mark)

        with mock.patch.object(nn.Module, "register_parameter", register_parameter):
            yield
