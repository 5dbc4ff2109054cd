"""A vLLM platform that runs the GPU wheel's own scheduler and model runner on CPU tensors."""

import os
from typing import Any

import torch
from vllm.platforms.interface import Platform, PlatformEnum

from .stubs import returning


def _constant(value: Any) -> Any:
    return staticmethod(returning(value))


class CpuPlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"
    dispatch_key = "CPU"
    dist_backend = "gloo"
    supported_dtypes = (torch.float32, torch.bfloat16, torch.float16)  # `auto` narrows float32 to the first of these

    get_attn_backend_cls = _constant(f"{__package__}.vllm_attention.Backend")
    get_current_memory_usage = _constant(0)
    get_device_name = _constant("cpu")
    get_device_total_memory = _constant(1 << 30)
    get_punica_wrapper = _constant("vllm.lora.punica_wrapper.punica_cpu.PunicaWrapperCPU")
    import_kernels = manual_seed_all = set_device = _constant(None)
    is_pin_memory_available = _constant(False)
    is_sleep_mode_available = opaque_attention_op = _constant(True)
    num_compute_units = _constant(1)

    @classmethod
    def check_and_update_config(cls, config: Any) -> None:
        parallel, compilation = config.parallel_config, config.compilation_config
        if parallel.worker_cls == "auto":
            parallel.worker_cls = f"{__package__}.vllm_worker.CpuWorker"
        parallel.disable_custom_all_reduce = True
        config.cache_config.block_size = config.cache_config.block_size or 16
        compilation.custom_ops = ["none"]  # each layer's plain torch version
        compilation.compile_sizes = compilation.compile_sizes or []
        # vLLM's passes for Inductor need its CUDA operators.
        setattr(compilation, *(("backend", "eager") if hasattr(compilation, "mode") else ("use_inductor", False)))
        if os.environ.get("TORCHDYNAMO_DISABLE") == "1":
            name = "mode" if hasattr(compilation, "mode") else "level"  # vLLM 0.11's name
            setattr(compilation, name, type(getattr(compilation, name))(0))
        if config.model_config is not None:
            config.model_config.disable_cascade_attn = True
