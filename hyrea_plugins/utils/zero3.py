"""Edits the weights of a model that DeepSpeed's ZeRO-3 may have sharded while it loaded."""

from contextlib import AbstractContextManager, nullcontext

import torch


def gathered_for_editing(weights: list[torch.Tensor]) -> AbstractContextManager[object]:
    """Returns a context in which the weights are whole. Changes made to them inside it are kept.

    FSDP needs no such context, because it shards a model only after loading.
    """
    is_sharded = hasattr(weights[0], "ds_tensor")
    if not is_sharded:
        return nullcontext()
    from deepspeed import zero

    return zero.GatheredParameters(weights, modifier_rank=0)
