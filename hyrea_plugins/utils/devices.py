"""Which device there is, how much memory it has, and in which precision it computes."""

import psutil
import torch


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def compute_dtype(inputs: torch.Tensor) -> torch.dtype:
    """Of a matrix product with these inputs."""
    kind = inputs.device.type
    is_autocast = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if is_autocast else inputs.dtype


def total_bytes(device: torch.device) -> int:
    return _free_and_total(device)[1]


def free_bytes(device: torch.device) -> int:
    """Counts what torch has reserved but does not use."""
    return _free_and_total(device)[0]


def _free_and_total(device: torch.device) -> tuple[int, int]:
    if device.type == "cpu":
        memory = psutil.virtual_memory()
        return memory.available, memory.total
    backend = torch.get_device_module(device)
    free, total = backend.mem_get_info(device)
    return free + backend.memory_reserved(device) - backend.memory_allocated(device), total
