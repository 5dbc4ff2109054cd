"""A CPU platform for upstream verl, which imports this module through VERL_USE_EXTERNAL_MODULES."""

from types import SimpleNamespace

import torch
from verl.plugin.platform.platform_cuda import PlatformCUDA
from verl.plugin.platform.platform_manager import PlatformRegistry, set_platform

from .stubs import returning


class _Device(str):
    """The string "cpu", formatted as "0": verl uses the current device in `tensor.to(device)` and `f"cpu:{device}"`."""

    def __format__(self, specification: str) -> str:
        return "0"


_do_nothing = returning(None)

# What verl gets in place of `torch.cuda`.
_DEVICE_MODULE = SimpleNamespace(
    current_device=returning(_Device("cpu")),
    device_count=returning(1),
    empty_cache=_do_nothing,
    get_device_name=returning("CPU"),
    get_rng_state=torch.get_rng_state,
    is_available=returning(True),
    manual_seed=_do_nothing,
    manual_seed_all=_do_nothing,
    max_memory_allocated=returning(0),
    max_memory_reserved=returning(0),
    mem_get_info=returning((1, 1)),
    memory_allocated=returning(0),
    memory_reserved=returning(0),
    set_device=_do_nothing,
    set_rng_state=torch.set_rng_state,
    synchronize=_do_nothing,
)


@PlatformRegistry.register(platform="cpu")
class CpuPlatform(PlatformCUDA):
    """It derives from CUDA's platform so that workers are still placed by Ray's "GPU" resource."""

    device_name = "cpu"
    vendor_name = "cpu"
    device_module = _DEVICE_MODULE

    communication_backend_name = returning("gloo")
    current_device = returning(_Device("cpu"))
    empty_cache = _do_nothing
    is_available = returning(True)
    is_ipc_supported = returning(False)  # weights then reach vLLM through shared memory
    is_platform_available = returning(True)
    set_allocator_settings = _do_nothing
    set_device = _do_nothing
    synchronize = _do_nothing
    visible_devices_envvar = returning("HYREA_CPU_VISIBLE_DEVICES")

    def rollout_env_vars(self) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": ""}


set_platform(CpuPlatform())
