"""Puts HyRea's agent loop, vLLM server and training engine into verl's registries.

This module is the recipe's `model.external_lib`, so verl imports it in each process that reads the model's config.
"""

import os

from verl.experimental.agent_loop.agent_loop import register
from verl.utils.device import get_device_name, get_vendor
from verl.workers.engine import EngineRegistry
from verl.workers.rollout.replica import RolloutReplicaRegistry

from hyrea_plugins.hook import require

from .agent_loop import HyReaAgentLoop
from .config import AGENT_LOOP
from .engine import HyReaEngine


def _load_replica_class() -> type:
    """verl's trainer calls this before its first rollout.

    No patch is involved, so the check here stops the job even if every patch that would check earlier was skipped.
    """
    require("verl")
    from .server import HyReaReplica  # imports vLLM's server, which most of verl's processes can do without

    return HyReaReplica


register(AGENT_LOOP)(HyReaAgentLoop)
RolloutReplicaRegistry.register("vllm", _load_replica_class)
# This is the very key that verl looks up first, so no device falls back to an engine without replay.
EngineRegistry.register(
    model_type="language_model",
    backend=["fsdp", "fsdp2"],
    device=os.environ.get("VERL_ENGINE_DEVICE") or get_device_name(),
    vendor=os.environ.get("VERL_ENGINE_VENDOR") or get_vendor(),
)(HyReaEngine)
