"""vLLM's GPU worker, without its device set-up, memory profiling and graph capture."""

import contextlib
import math
import os
from types import SimpleNamespace
from typing import Any

import torch
from vllm.v1.worker import gpu_worker

from .stubs import returning

MAX_KV_BYTES = 1 << 30


class CpuWorker(gpu_worker.Worker):
    _maybe_get_memory_pool_context = _scoped_allocator_max_split = returning(contextlib.nullcontext())
    wake_up = returning(None)

    def init_device(self) -> None:
        self.model_config.enable_sleep_mode = False  # its allocator needs libcuda
        self.device = torch.device("cpu")
        gpu_worker.init_worker_distributed_environment(
            self.vllm_config, self.rank, self.distributed_init_method, self.local_rank, "gloo"
        )
        gpu_worker.set_random_seed(self.model_config.seed)
        runner_class = _runner_v1() if os.environ.get("VLLM_USE_V2_MODEL_RUNNER") == "0" else _runner_v2()
        self.model_runner = runner_class(self.vllm_config, self.device)

    def determine_available_memory(self) -> int:
        """Room for every request at full length, up to a limit that still holds one."""
        if self.cache_config.kv_cache_memory_bytes:
            return self.cache_config.kv_cache_memory_bytes
        layers = getattr(self, "get_kv_cache_layer_configs", None) or self.get_kv_cache_spec  # vLLM 0.36's, or older
        one = sum(layer.max_memory_usage_bytes(self.vllm_config) for layer in layers().values())
        return one + min(one * self.scheduler_config.max_num_seqs, MAX_KV_BYTES)

    def compile_or_warm_up_model(self) -> Any:
        gpu_worker.set_random_seed(self.model_config.seed)
        times = getattr(gpu_worker, "CompilationTimes", None)
        return times and times(0.0, 0.0)

    @torch.inference_mode()
    def sleep(self, level: int = 1) -> None:
        """Spoils what a GPU would discard, so that a trainer that forgets to restore it fails here too."""
        runner = self.model_runner
        for tensor in [*runner.kv_caches, *(runner.model.parameters() if level == 2 else ())]:
            tensor.data.fill_(math.nan)


def _runner_v1() -> Any:
    from vllm.v1.worker.gpu_model_runner import GPUModelRunner

    return GPUModelRunner


def _runner_v2() -> Any:
    """Runner V2 is made of Triton kernels, so it needs TRITON_INTERPRET=1, and vLLM's own stand-ins for the rest."""
    from vllm.v1.worker.cpu import buffer_utils as cpu_buffers
    from vllm.v1.worker.gpu import buffer_utils

    cpu_buffers.is_uva_available = buffer_utils.is_uva_available = returning(True)
    import vllm.v1.worker.cpu.shm  # noqa: F401
    from vllm.v1.worker.gpu.model_runner import GPUModelRunner
    from vllm.v1.worker.gpu.sample import gumbel

    tl = gumbel.tl  # the interpreter has no libdevice
    gumbel.tldevice = SimpleNamespace(log1p=lambda x: tl.log(1.0 + x.to(tl.float64)).to(x.dtype))
    return GPUModelRunner
