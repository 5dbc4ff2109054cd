"""A vLLM platform that runs the GPU wheel's own scheduler and model runner on CPU tensors."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import torch
from vllm.platforms.interface import Platform, PlatformEnum

from ..vllm_plugin import compat
from .stubs import returning

if TYPE_CHECKING:
    from vllm.config import CompilationConfig, VllmConfig

_DEFAULT_BLOCK_SIZE = 16
_CLAIMED_MEMORY_BYTES = 1 << 30


def _constant(value: object) -> staticmethod:
    """A static method that returns this value."""
    return staticmethod(returning(value))


class CpuPlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = "cpu"
    device_type = "cpu"
    dispatch_key = "CPU"
    dist_backend = "gloo"
    supported_dtypes = (torch.float32, torch.bfloat16, torch.float16)  # `auto` narrows float32 to the first of these

    get_attn_backend_cls = _constant(f"{__package__}.vllm_attention.Backend")
    get_current_memory_usage = _constant(0)
    get_device_name = _constant("cpu")
    get_device_total_memory = _constant(_CLAIMED_MEMORY_BYTES)
    get_punica_wrapper = _constant("vllm.lora.punica_wrapper.punica_cpu.PunicaWrapperCPU")
    import_kernels = _constant(None)
    is_pin_memory_available = _constant(False)
    is_sleep_mode_available = _constant(True)
    manual_seed_all = _constant(None)
    num_compute_units = _constant(1)
    opaque_attention_op = _constant(True)
    set_device = _constant(None)

    @classmethod
    def check_and_update_config(cls, config: VllmConfig) -> None:
        if config.parallel_config.worker_cls == "auto":
            config.parallel_config.worker_cls = f"{__package__}.vllm_worker.CpuWorker"
        config.parallel_config.disable_custom_all_reduce = True
        config.cache_config.block_size = config.cache_config.block_size or _DEFAULT_BLOCK_SIZE
        _avoid_cuda_kernels(config.compilation_config)
        if config.model_config is not None:
            config.model_config.disable_cascade_attn = True


def _avoid_cuda_kernels(compilation: CompilationConfig) -> None:
    compilation.custom_ops = ["none"]  # each layer then uses its plain torch version
    compilation.compile_sizes = compilation.compile_sizes or []
    compat.turn_inductor_off(compilation)  # vLLM's passes for Inductor need its CUDA operators
    if os.environ.get("TORCHDYNAMO_DISABLE") == "1":
        compat.turn_compilation_off(compilation)
