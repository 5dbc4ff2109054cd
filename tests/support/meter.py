"""Measures what a piece of torch code launches and allocates."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

if TYPE_CHECKING:
    from torch._ops import OpOverload


class Meter(TorchDispatchMode):
    """A context that counts the operations that do work, and finds the peak bytes of the tensors made inside it."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: Counter[str] = Counter()  # by the operator's name
        self.peak = 0
        self._live_bytes = 0
        self._live_storage_ids: set[int] = set()

    def __torch_dispatch__(
        self, operator: OpOverload, types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> object:
        output = operator(*args, **(kwargs or {}))
        if _does_work(operator):
            self.operations[operator.name()] += 1
        input_storage_ids = {id(storage) for storage in _storages((args, kwargs))}
        for storage in _storages(output):
            if id(storage) not in input_storage_ids and id(storage) not in self._live_storage_ids:
                self._track(storage)
        self.peak = max(self.peak, self._live_bytes)
        return output

    def _track(self, storage: torch.UntypedStorage) -> None:
        self._live_storage_ids.add(id(storage))
        self._live_bytes += storage.nbytes()
        weakref.finalize(storage, self._forget, id(storage), storage.nbytes())

    def _forget(self, storage_id: int, byte_count: int) -> None:
        self._live_storage_ids.remove(storage_id)
        self._live_bytes -= byte_count


def _does_work(operator: OpOverload) -> bool:
    """Views and uninitialized allocations launch no kernel."""
    name = operator.name()
    return not operator.is_view and "empty" not in name and name != "aten::_unsafe_view"


def _storages(nested_values: object) -> list[torch.UntypedStorage]:
    return [value.untyped_storage() for value in tree_leaves(nested_values) if torch.is_tensor(value)]
