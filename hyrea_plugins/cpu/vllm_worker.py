"""vLLM's GPU worker, without its device set-up, memory profiling and graph capture."""

import contextlib
import math
import os
from importlib import import_module
from types import SimpleNamespace

import torch
from vllm.v1.worker import gpu_worker

from ..vllm_plugin import compat
from .stubs import returning

_MAX_EXTRA_KV_BYTES = 1 << 30
_DISCARD_WEIGHTS = 2  # the level of sleep at which vLLM drops the weights as well as the KV cache


class CpuWorker(gpu_worker.Worker):
    _maybe_get_memory_pool_context = returning(contextlib.nullcontext())
    _scoped_allocator_max_split = returning(contextlib.nullcontext())
    wake_up = returning(None)

    def init_device(self) -> None:
        self.model_config.enable_sleep_mode = False  # its allocator needs libcuda
        self.device = torch.device("cpu")
        gpu_worker.init_worker_distributed_environment(
            self.vllm_config, self.rank, self.distributed_init_method, self.local_rank, "gloo"
        )
        gpu_worker.set_random_seed(self.model_config.seed)
        if os.environ.get("VLLM_USE_V2_MODEL_RUNNER") == "0":
            runner_module = compat.RUNNER_V1
        else:
            runner_module = compat.RUNNER_V2
            _prepare_runner_v2()
        self.model_runner = import_module(runner_module).GPUModelRunner(self.vllm_config, self.device)

    def determine_available_memory(self) -> int:
        """The KV cache's size in bytes: room for one request at full length, and up to a limit for all the others."""
        if self.cache_config.kv_cache_memory_bytes:
            return self.cache_config.kv_cache_memory_bytes
        request_bytes = sum(layer.max_memory_usage_bytes(self.vllm_config) for layer in compat.kv_cache_layers(self))
        return request_bytes + min(request_bytes * self.scheduler_config.max_num_seqs, _MAX_EXTRA_KV_BYTES)

    def compile_or_warm_up_model(self) -> object:
        gpu_worker.set_random_seed(self.model_config.seed)
        return compat.empty_warm_up_result()

    @torch.inference_mode()
    def sleep(self, level: int = 1) -> None:
        """Fills what a GPU would discard with NaN, so that a trainer that forgets to restore it fails here too."""
        discarded = list(self.model_runner.kv_caches)
        if level == _DISCARD_WEIGHTS:
            discarded += self.model_runner.model.parameters()
        for tensor in discarded:
            tensor.data.fill_(math.nan)


def _prepare_runner_v2() -> None:
    """Runner V2 is made of Triton kernels, so it needs TRITON_INTERPRET=1, and vLLM's own stand-ins for the rest."""
    from vllm.v1.worker.cpu import buffer_utils as cpu_buffer_utils
    from vllm.v1.worker.gpu import buffer_utils
    from vllm.v1.worker.gpu.sample import gumbel

    cpu_buffer_utils.is_uva_available = returning(True)
    buffer_utils.is_uva_available = returning(True)
    import_module("vllm.v1.worker.cpu.shm")  # importing it installs the stand-ins

    tl = gumbel.tl
    # Triton's interpreter has no libdevice.
    gumbel.tldevice = SimpleNamespace(log1p=lambda values: tl.log(1.0 + values.to(tl.float64)).to(values.dtype))
