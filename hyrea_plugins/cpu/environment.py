"""The environment of a CPU run: loopback only, no telemetry, nothing compiled."""

import os
from importlib.util import find_spec

from ..vllm_plugin.compat import runner_v1_is_installed

_DEFAULTS = {
    # Loopback. With clusters disabled, Ray takes 127.0.0.1 for the node's address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOOPBACK_IP": "127.0.0.1",
    # Telemetry.
    "DO_NOT_TRACK": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_metrics_collection": "0",
    "VLLM_NO_USAGE_STATS": "1",
    # Ray must be patient: a few cores have to start a dozen processes that each import torch.
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_niceness": "0",
    "RAY_worker_register_timeout_seconds": "300",
    # Devices and kernels.
    "CUDA_VISIBLE_DEVICES": "",
    "DS_ACCELERATOR": "cpu",
    "TORCHDYNAMO_DISABLE": "1",
    "VERL_ENGINE_DEVICE": "cuda",  # verl's FSDP engine, which is registered for no other device, runs on any
    "VERL_USE_EXTERNAL_MODULES": "hyrea_plugins.cpu.verl_platform",
}


def prepare() -> None:
    """Sets each of the CPU mode's environment variables that the user has not set."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    if find_spec("vllm") is not None:
        _choose_vllm_runner()


def _choose_vllm_runner() -> None:
    """Prefers model runner V1, because on a CPU runner V2 runs only in Triton's slow interpreter."""
    if runner_v1_is_installed():
        os.environ.setdefault("VLLM_USE_V2_MODEL_RUNNER", "0")
    os.environ.setdefault("TRITON_INTERPRET", "1")  # runner V1 needs it only to verify drafts


def ranks() -> int:
    """How many processes stand in for a GRPO recipe's GPUs."""
    return int(os.environ.get("HYREA_CPU_RANKS", "1"))
