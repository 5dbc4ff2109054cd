"""Measures what a piece of torch code launches and allocates."""

import weakref
from collections import Counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Meter(TorchDispatchMode):
    """Counts the operations that do work, and finds the peak bytes of the tensors that are made while it is on."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: Counter[str] = Counter()
        self.peak = self._held = 0
        self._known: set[int] = set()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        name = operator.name()
        if not operator.is_view and "empty" not in name and name != "aten::_unsafe_view":
            self.operations[name] += 1
        old = {id(each.untyped_storage()) for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)}
        for storage in (each.untyped_storage() for each in tree_leaves(result) if torch.is_tensor(each)):
            if id(storage) not in old and id(storage) not in self._known:
                self._known.add(id(storage))
                self._held += storage.nbytes()
                weakref.finalize(storage, self._free, id(storage), storage.nbytes())
        self.peak = max(self.peak, self._held)
        return result

    def _free(self, key: int, size: int) -> None:
        self._known.remove(key)
        self._held -= size
