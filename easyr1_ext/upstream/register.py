"""The recipe's `model.external_lib`: verl imports it in each process that reads the model's config."""

import os
from typing import Any

from verl.experimental.agent_loop.agent_loop import register
from verl.utils.device import get_device_name, get_vendor
from verl.workers.engine import EngineRegistry
from verl.workers.rollout.replica import RolloutReplicaRegistry

from .agent_loop import HyReaAgentLoop
from .config import AGENT_LOOP
from .engine import HyReaEngine


def _replica_class() -> Any:
    from .server import HyReaReplica  # imports vLLM, which most of verl's processes can do without

    return HyReaReplica


register(AGENT_LOOP)(HyReaAgentLoop)
RolloutReplicaRegistry.register("vllm", _replica_class)
# The very key that verl looks up first, so that no device falls back to an engine without replay.
EngineRegistry.register(
    model_type="language_model",
    backend=["fsdp", "fsdp2"],
    device=os.environ.get("VERL_ENGINE_DEVICE") or get_device_name(),
    vendor=os.environ.get("VERL_ENGINE_VENDOR") or get_vendor(),
)(HyReaEngine)
