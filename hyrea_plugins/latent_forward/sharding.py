"""Makes a frozen copy of a module with whole weights, also when ZeRO-3 or FSDP has sharded them.

The shards are only read. The sharding library sees no call of the module, so its own bookkeeping is not disturbed.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from ..errors import HyReaError

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


@dataclass(frozen=True)
class _Shard:
    """The whole is the start of all ranks' parts, laid end to end."""

    key: Any
    part: torch.Tensor
    shape: torch.Size
    group: Any  # None if the part is the whole


def is_sharded(module: torch.nn.Module) -> bool:
    return any(_shards(module))


def whole_bytes(module: torch.nn.Module, dtype: torch.dtype) -> int:
    """The memory that `frozen_copy` takes."""
    return sum(shard.shape.numel() for shard in _shards(module)) * dtype.itemsize


@torch.no_grad()
def frozen_copy(module: torch.nn.Module, device: torch.device, dtype: torch.dtype) -> Any:
    """Sharded weights arrive in one collective, so every rank must call this alike. The others are not copied."""
    shards = list(_shards(module))
    whole: dict[Any, torch.Tensor] = {}  # by module and name
    if shards:
        own = torch.cat([shard.part.to(device, dtype) for shard in shards])
        everyones, group = own[None], shards[0].group
        if group is not None:
            everyones = own.new_empty(group.size(), len(own))
            dist.all_gather_into_tensor(everyones.view(-1), own, group=group)
        for shard, parts in zip(shards, everyones.split([len(shard.part) for shard in shards], dim=1), strict=True):
            weight = parts.flatten()[: shard.shape.numel()].view(shard.shape)
            if hasattr(shard.key, "flat_param"):
                places = [(info.module, info.param_name) for info in shard.key.flat_param._param_infos]
                whole.update(zip(places, shard.key._get_unflat_views(weight), strict=True))
            else:
                whole[shard.key] = weight
    return _copy(module, whole)


def _shards(module: Any) -> Iterator[_Shard]:
    for owner in module.modules():
        handle = vars(owner).get("_handle")
        if handle is not None:  # FSDP 1 shards all of a unit's weights as one
            flat, group = handle.flat_param, handle.process_group if handle.uses_sharded_strategy else None
            yield _Shard(handle, getattr(flat, "_local_shard", flat), flat._unpadded_unsharded_size, group)
        for name, weight in owner.named_parameters(recurse=False):
            if hasattr(weight, "ds_tensor"):  # ZeRO-3
                yield _Shard((owner, name), weight.ds_tensor, torch.Size(weight.ds_shape), weight.ds_process_group)
            elif hasattr(weight, "device_mesh"):  # FSDP 2
                yield _row_shard((owner, name), weight)


def _row_shard(key: Any, weight: Any) -> _Shard:
    *copies, last = weight.placements
    if not last.is_shard(0) or not all(placement.is_replicate() for placement in copies):
        raise HyReaError(f"HyRea can gather only weights that are sharded by rows, not {weight.placements}.")
    group, part = weight.device_mesh.get_group(len(copies)), weight.detach().to_local().flatten()
    size = math.ceil(len(weight) / group.size()) * weight.shape[1:].numel()
    padded = part if len(part) == size else torch.nn.functional.pad(part, (0, size - len(part)))
    return _Shard(key, padded, weight.shape, group)


def _copy(module: Any, whole: dict[Any, torch.Tensor]) -> Any:
    for wrapped in ("_fsdp_wrapped_module", "_checkpoint_wrapped_module"):
        if wrapped in module._modules:
            return _copy(module._modules[wrapped], whole)
    copy = object.__new__(type(module))
    state = vars(copy)
    state.update({name: own.detach() if torch.is_tensor(own) else own for name, own in vars(module).items()})
    state.update({name: {} for name in _HOOKS})
    state["_modules"] = {name: _copy(child, whole) for name, child in module._modules.items() if child is not None}
    state["_parameters"] = {name: None if own is None else own.detach() for name, own in module._parameters.items()}
    for (owner, name), weight in whole.items():
        if owner is module:
            state.pop(name, None)  # FSDP 1 keeps weights as plain attributes
            state["_parameters"][name] = weight
    return copy
