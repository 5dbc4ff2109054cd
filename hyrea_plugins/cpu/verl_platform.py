"""A CPU platform for upstream verl, which imports this module through VERL_USE_EXTERNAL_MODULES."""

from types import SimpleNamespace

import torch
from verl.plugin.platform.platform_cuda import PlatformCUDA
from verl.plugin.platform.platform_manager import PlatformRegistry, set_platform

from .stubs import returning


class _Device(str):
    """verl uses the current device both as `tensor.to(device)` and as `f"cpu:{device}"`."""

    def __format__(self, specification: str) -> str:
        return "0"


_NO_OPS = "empty_cache manual_seed manual_seed_all set_device synchronize"
_COUNTERS = "max_memory_allocated max_memory_reserved memory_allocated memory_reserved"


@PlatformRegistry.register(platform="cpu")
class CpuPlatform(PlatformCUDA):
    """Derived from CUDA's so that workers are still placed by Ray's "GPU" resource."""

    device_name = vendor_name = "cpu"
    device_module = SimpleNamespace(
        **dict.fromkeys(_NO_OPS.split(), returning(None)),
        **dict.fromkeys(_COUNTERS.split(), returning(0)),
        current_device=returning(_Device("cpu")),
        device_count=returning(1),
        get_device_name=returning("CPU"),
        get_rng_state=torch.get_rng_state,
        is_available=returning(True),
        mem_get_info=returning((1, 1)),
        set_rng_state=torch.set_rng_state,
    )
    communication_backend_name = returning("gloo")
    current_device = returning(_Device("cpu"))
    empty_cache = set_allocator_settings = set_device = synchronize = returning(None)
    is_available = is_platform_available = returning(True)
    is_ipc_supported = returning(False)  # weights then reach vLLM through shared memory
    visible_devices_envvar = returning("HYREA_CPU_VISIBLE_DEVICES")

    def rollout_env_vars(self) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": ""}


set_platform(CpuPlatform())
