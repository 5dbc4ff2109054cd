"""Makes a frozen copy of a module with whole weights, also when ZeRO-3 or FSDP has sharded them.

The shards are only read. The sharding library sees no call of the module, so its own bookkeeping is not disturbed.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist
from torch import nn

from ..errors import HyReaError

if TYPE_CHECKING:
    from torch.distributed.fsdp._flat_param import FlatParamHandle
    from torch.distributed.tensor import DTensor

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_WRAPPED_MODULES = ("_fsdp_wrapped_module", "_checkpoint_wrapped_module")

ParameterSlot = tuple[nn.Module, str]  # the module that owns a parameter, and its name there


@dataclass(frozen=True)
class _Shard:
    """This rank's part of a tensor. The ranks' parts are equally long, and the tensor is their start, end to end."""

    owner: ParameterSlot | FlatParamHandle  # FSDP 1 shards all of a unit's weights as one tensor
    local_part: torch.Tensor
    whole_shape: torch.Size
    group: dist.ProcessGroup | None  # None if the part is the whole


def is_sharded(module: nn.Module) -> bool:
    return any(_find_shards(module))


def gathered_bytes(module: nn.Module, dtype: torch.dtype) -> int:
    """The memory that `frozen_copy` takes for this module."""
    return sum(shard.whole_shape.numel() for shard in _find_shards(module)) * dtype.itemsize


@torch.no_grad()
def frozen_copy(module: nn.Module, device: torch.device, dtype: torch.dtype) -> nn.Module:
    """A copy with no hooks, whose weights are whole and need no gradient. Unsharded weights share their memory.

    The sharded weights arrive in one collective, so every rank must make the same calls in the same order.
    """
    shards = list(_find_shards(module))
    return _copy_module(module, _gather(shards, device, dtype) if shards else {})


def _find_shards(module: nn.Module) -> Iterator[_Shard]:
    for owner in module.modules():
        handle = vars(owner).get("_handle")
        if handle is not None:
            yield _fsdp1_shard(handle)
        for name, weight in owner.named_parameters(recurse=False):
            if hasattr(weight, "ds_tensor"):
                yield _zero3_shard((owner, name), weight)
            elif hasattr(weight, "device_mesh"):
                yield _fsdp2_shard((owner, name), weight)  # type: ignore[arg-type]


def _fsdp1_shard(handle: FlatParamHandle) -> _Shard:
    flat_weights = handle.flat_param
    local_part = getattr(flat_weights, "_local_shard", flat_weights)
    group = handle.process_group if handle.uses_sharded_strategy else None
    return _Shard(handle, local_part, flat_weights._unpadded_unsharded_size, group)


def _zero3_shard(slot: ParameterSlot, weight: nn.Parameter) -> _Shard:
    attributes = vars(weight)  # DeepSpeed adds these to each parameter
    return _Shard(slot, attributes["ds_tensor"], torch.Size(attributes["ds_shape"]), attributes["ds_process_group"])


def _fsdp2_shard(slot: ParameterSlot, weight: DTensor) -> _Shard:
    *outer_placements, last_placement = weight.placements
    if not last_placement.is_shard(0) or not all(placement.is_replicate() for placement in outer_placements):
        raise HyReaError(f"HyRea can gather only weights that are sharded by rows, not {weight.placements}.")
    group = weight.device_mesh.get_group(len(outer_placements))
    local_part = weight.detach().to_local().flatten()  # type: ignore[attr-defined]
    part_length = math.ceil(len(weight) / group.size()) * weight.shape[1:].numel()
    if len(local_part) != part_length:  # the last ranks may have fewer rows
        local_part = nn.functional.pad(local_part, (0, part_length - len(local_part)))
    return _Shard(slot, local_part, weight.shape, group)


def _gather(shards: list[_Shard], device: torch.device, dtype: torch.dtype) -> dict[ParameterSlot, torch.Tensor]:
    local_parts = torch.cat([shard.local_part.to(device, dtype) for shard in shards])
    group = shards[0].group
    if group is None:
        parts_by_rank = local_parts[None]
    else:
        parts_by_rank = local_parts.new_empty(group.size(), len(local_parts))
        dist.all_gather_into_tensor(parts_by_rank.view(-1), local_parts, group=group)

    weights: dict[ParameterSlot, torch.Tensor] = {}
    part_lengths = [len(shard.local_part) for shard in shards]
    for shard, parts in zip(shards, parts_by_rank.split(part_lengths, dim=1), strict=True):
        whole = parts.flatten()[: shard.whole_shape.numel()].view(shard.whole_shape)
        if isinstance(shard.owner, tuple):
            weights[shard.owner] = whole
        else:
            slots = [(info.module, info.param_name) for info in shard.owner.flat_param._param_infos]
            weights.update(zip(slots, shard.owner._get_unflat_views(whole), strict=True))
    return weights


def _copy_module(module: nn.Module, gathered: dict[ParameterSlot, torch.Tensor]) -> nn.Module:
    """Copies the module tree without its FSDP and checkpoint wrappers, and puts the gathered weights in."""
    children = {name: child for name, child in module._modules.items() if child is not None}
    for name in _WRAPPED_MODULES:
        if name in children:
            return _copy_module(children[name], gathered)

    attributes = {name: _detached(value) for name, value in vars(module).items()}
    attributes.update({name: {} for name in _HOOKS})
    parameters = {name: _detached(weight) for name, weight in module._parameters.items()}
    for (owner, name), weight in gathered.items():
        if owner is module:
            attributes.pop(name, None)  # FSDP 1 keeps weights as plain attributes
            parameters[name] = weight
    attributes["_parameters"] = parameters
    attributes["_modules"] = {name: _copy_module(child, gathered) for name, child in children.items()}

    copy = object.__new__(type(module))
    vars(copy).update(attributes)
    return copy


def _detached(value: object) -> object:
    return value.detach() if isinstance(value, torch.Tensor) else value
