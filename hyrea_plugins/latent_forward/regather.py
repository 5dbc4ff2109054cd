"""Keeps a round's copy of the earlier keys and values out of the autograd graph.

Attention saves its keys and values for the backward. Each round gathers its own copy of all earlier ones, so a row with
200 spans would hold 200 copies. The layer's cache has the same numbers, so the backward gathers them from there again.
"""

import weakref
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch

# A copy is kept if it has at most this many keys for each of the round's own tokens. Kept copies therefore grow only
# with the tokens, and a batch with few spans pays nothing for Python's hooks.
MAX_KEPT_KEYS_PER_TOKEN = 8


class _ViewOfCopy(NamedTuple):
    """What is saved in place of a view of the gathered copy."""

    shape: torch.Size
    strides: tuple[int, ...]
    offset: int


def regather_in_backward(
    key_values: torch.Tensor, cache: torch.Tensor, key_indices: torch.Tensor, token_count: int
) -> AbstractContextManager[object]:
    """A context in which autograd saves no view of `key_values`, which must be `cache[key_indices]`."""
    if not torch.is_grad_enabled() or len(key_indices) <= MAX_KEPT_KEYS_PER_TOKEN * token_count:
        return nullcontext()
    copy_storage = weakref.ref(key_values.untyped_storage())  # autograd keeps these hooks until the backward
    cache = cache.detach()

    def pack(tensor: torch.Tensor) -> torch.Tensor | _ViewOfCopy:
        if tensor.untyped_storage() is not copy_storage():
            return tensor.detach()
        return _ViewOfCopy(tensor.shape, tensor.stride(), int(tensor.storage_offset()))

    def unpack(saved: torch.Tensor | _ViewOfCopy) -> torch.Tensor:
        if isinstance(saved, _ViewOfCopy):
            return cache.index_select(0, key_indices).as_strided(*saved)
        return saved

    return torch.autograd.graph.saved_tensors_hooks(pack, unpack)
