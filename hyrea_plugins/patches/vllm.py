"""What HyRea changes in vllm, and relies on there."""

from importlib.metadata import version

from .row import Patch, Row

ROWS: list[Row] = [
    Patch(
        "vllm.config:VllmConfig.__post_init__",
        wrapper="hyrea_plugins.vllm_plugin.checks:config_post_init",
        reason="Refuses what cannot be exact, and keeps compiled graphs apart from stock ones.",
        until="TODO",
    ),
    Patch(
        "vllm.v1.core.sched.scheduler:Scheduler.__init__",
        wrapper="hyrea_plugins.vllm_plugin.scheduler:scheduler_init",
        reason="A <latent> must be the first token of its chunk.",
        until="TODO",
    ),
]
_OLD: list[Row] = [
    Patch(
        "vllm.worker.worker_base:WorkerWrapperBase.init_device",
        wrapper="hyrea_plugins.vllm_plugin.runners:init_device",
        reason="Gives the model runner hidden-state feedback.",
        until="TODO",
    ),
    Patch(
        "vllm.v1.engine.processor:Processor.process_inputs",
        wrapper="hyrea_plugins.vllm_plugin.checks:process_inputs",
        reason="A request that cannot be decoded must be refused before it reaches the engine.",
        until="TODO",
    ),
]
_NEW: list[Row] = [
    Patch(
        "vllm.v1.worker.worker_base:WorkerWrapperBase.init_device",
        wrapper="hyrea_plugins.vllm_plugin.runners:init_device",
        reason="Gives the model runner hidden-state feedback.",
        until="TODO",
    ),
    Patch(
        "vllm.v1.engine.input_processor:InputProcessor.process_inputs",
        wrapper="hyrea_plugins.vllm_plugin.checks:process_inputs",
        reason="A request that cannot be decoded must be refused before it reaches the engine.",
        until="TODO",
    ),
]
ROWS += _OLD if version("vllm").startswith("0.11.") else _NEW
