"""Which device there is, how much memory it has, and in which precision it computes."""

from typing import NamedTuple

import psutil
import torch


class _Memory(NamedTuple):
    free: int
    total: int


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def compute_dtype(inputs: torch.Tensor) -> torch.dtype:
    """Returns the dtype that a matrix product of this tensor runs in, under autocast or without."""
    device_type = inputs.device.type
    if torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type):
        return torch.get_autocast_dtype(device_type)
    return inputs.dtype


def total_bytes(device: torch.device) -> int:
    """Returns the size of the device's memory. For the CPU, that is the machine's."""
    return _memory(device).total


def free_bytes(device: torch.device) -> int:
    """Returns how much new tensors can take, which includes what torch has reserved but does not use."""
    return _memory(device).free


def _memory(device: torch.device) -> _Memory:
    if device.type == "cpu":
        host_memory = psutil.virtual_memory()
        return _Memory(host_memory.available, host_memory.total)
    backend = torch.get_device_module(device)
    free, total = backend.mem_get_info(device)
    reserved_but_unused = backend.memory_reserved(device) - backend.memory_allocated(device)
    return _Memory(free + reserved_but_unused, total)
