"""The rows of the patch table that apply under HYREA_DEVICE=cpu.

A symbol is reached through the module whose import calls for it. So `gpu_worker:torch.cuda.Stream` replaces torch's own
class, but only in processes that run a vLLM worker.
"""

from ..patches.row import Override, Patch, PrivateUse, Row
from ..vllm_plugin import compat

_LOCAL = f"{__package__}.local"
_RECIPES = f"{__package__}.recipes"
_STUBS = f"{__package__}.stubs"

_NO_COPY = "FSDP saves by moving to the CPU, which makes no copy here, and then frees or reuses the original."
_UNTIL_FSDP_ON_CPU = "FSDP 1 supports training and saving on a CPU, or no supported trainer uses it."
_UNTIL_ACCELERATE_ON_CPU = "accelerate supports FSDP on a CPU."
_UNTIL_VLLM_ON_CPU = "vLLM's GPU wheel can run its own worker and model runners with no GPU."
_UNTIL_EASYR1_ON_CPU = "EasyR1 can train with no GPU."
_UNTIL_VERL_ON_CPU = "verl's FSDP utilities support a CPU platform."


def cpu_rows_of(framework: str) -> list[Row]:
    """The rows that the CPU mode adds for a framework, which may be none."""
    if framework == "vllm":
        return _vllm_rows()  # made on demand, since they depend on vLLM's version
    return list(_ROWS.get(framework, []))


def _cuda_stand_ins(module: str, stub_by_symbol: dict[str, str], until: str) -> list[Row]:
    """Patches that replace a module's uses of CUDA. Each stub is a name in stubs.py."""
    reason = "It needs a CUDA device, and there is none."
    return [
        Patch(f"{module}:{symbol}", wrapper=f"{_STUBS}:{stub}", reason=reason, until=until)
        for symbol, stub in stub_by_symbol.items()
    ]


def _recipe_patch(target: str, wrapper: str) -> Patch:
    return Patch(
        target,
        wrapper=f"{_RECIPES}:{wrapper}",
        reason="Recipes are written for GPUs, and their settings would fail or be very slow on a CPU.",
        until="The CPU mode no longer has to run the GPU recipes unchanged.",
    )


_RAY_ROWS: list[Row] = [
    Patch(
        "ray:init",
        wrapper=f"{_LOCAL}:ray_init",
        reason="Ray could join a cluster or start its dashboard, and the trainers would wait forever for GPUs.",
        until="The trainers can place their workers without Ray's GPU resource.",
    ),
    Patch(
        "ray._common.usage.usage_lib:get_cloud_from_metadata_requests",
        wrapper=f"{_LOCAL}:unknown_cloud",
        reason="Ray asks cloud metadata addresses even with usage statistics off.",
        until="Ray makes no such request when usage statistics are off.",
    ),
]

_TORCH_ROWS: list[Row] = [
    Patch(
        "torch.distributed:init_process_group",
        wrapper=f"{_LOCAL}:init_process_group",
        reason="NCCL needs a GPU, and torch's rendezvous listens on every address.",
        until="The frameworks choose gloo on a CPU, and torch's store can be bound to loopback.",
    ),
    Patch(
        "torch.distributed:reduce_scatter_tensor",
        wrapper=f"{_LOCAL}:reduce_scatter",
        reason="Asked for a mean, gloo in torch 2.8 gives the sum, which multiplies FSDP 2's gradients.",
        until="gloo gives the mean in every supported torch.",
        upstream="https://github.com/pytorch/pytorch/issues/162338",
    ),
    Patch(
        "torch.distributed.fsdp._init_utils:_check_module_states_for_sync_module_states",
        wrapper=f"{_STUBS}:returns_zero",
        reason="FSDP refuses to broadcast CPU tensors, although gloo can.",
        until=_UNTIL_FSDP_ON_CPU,
    ),
    Patch(
        "torch.distributed.fsdp._flat_param:FlatParamHandle.to_cpu",
        wrapper=f"{_STUBS}:inert",
        reason=_NO_COPY,
        until=_UNTIL_FSDP_ON_CPU,
    ),
    Patch(
        "torch.distributed.fsdp._optim_utils:_unflatten_orig_param_states",
        wrapper=f"{_STUBS}:copy_optimizer_states",
        reason=_NO_COPY,
        until=_UNTIL_FSDP_ON_CPU,
    ),
]

_ACCELERATE_ROWS: list[Row] = [
    Patch(
        "accelerate.state:AcceleratorState.__init__",
        wrapper=f"{_RECIPES}:accelerator_state",
        reason="It sets FSDP up only for GPUs.",
        until=_UNTIL_ACCELERATE_ON_CPU,
    ),
    Patch(
        "accelerate.state:PartialState.set_device",
        wrapper=f"{_STUBS}:set_cpu_device",
        reason="It names the device cpu:0, which FSDP and torch.load refuse.",
        until=_UNTIL_ACCELERATE_ON_CPU,
    ),
]

_DEEPSPEED_ROWS: list[Row] = [
    Override(
        "deepspeed.ops:__compatible_ops__",
        reason="DeepSpeed would compile its shared-memory operator, which takes minutes.",
        until="DeepSpeed has a setting that turns that operator off.",
    ),
]

_LLAMAFACTORY_ROWS: list[Row] = [
    _recipe_patch("llamafactory.train.tuner:get_train_args", "llamafactory_args"),
    _recipe_patch("llamafactory.model.loader:init_adapter", "llamafactory_model"),
]

_VERL_ROWS: list[Row] = [
    _recipe_patch("verl.utils.config:validate_config", "verl_config"),
    *_cuda_stand_ins("verl.utils.fsdp_utils", {"torch.Tensor.pin_memory": "returns_same_tensor"}, _UNTIL_VERL_ON_CPU),
    Patch(
        "verl.utils.fsdp_utils:collect_lora_params",
        wrapper=f"{_STUBS}:copying_to_cpu",
        reason=_NO_COPY,
        until=_UNTIL_VERL_ON_CPU,
    ),
]

_EASYR1_WORKER_STUBS = {
    "torch.cuda.current_device": "returns_cpu",
    "torch.cuda.get_device_name": "returns_cpu",
    "torch.cuda.max_memory_allocated": "returns_zero",
    "torch.cuda.max_memory_reserved": "returns_zero",
    "torch.cuda.mem_get_info": "memory_info",
    "torch.cuda.get_rng_state": "cpu_rng_state",
    "torch.cuda.set_rng_state": "cpu_rng_state",
    "init_device_mesh": "cpu_device_mesh",
    "get_init_fn": "cpu_init_fn",
    "AutoModelForCausalLM": "sdpa_auto_model",
}
_TORCH_STUB = {"torch": "torch_without_devices"}
_EASYR1_ROWS: list[Row] = [
    _recipe_patch("verl.trainer.config:PPOConfig.post_init", "easyr1_config"),
    *_cuda_stand_ins("verl.workers.fsdp_workers", _EASYR1_WORKER_STUBS, _UNTIL_EASYR1_ON_CPU),
    *_cuda_stand_ins("verl.protocol", {"TensorDict.cuda": "returns_same_tensor"}, _UNTIL_EASYR1_ON_CPU),
    *_cuda_stand_ins("verl.utils.seqlen_balancing", _TORCH_STUB, _UNTIL_EASYR1_ON_CPU),
    *_cuda_stand_ins("verl.utils.checkpoint.fsdp_checkpoint_manager", _TORCH_STUB, _UNTIL_EASYR1_ON_CPU),
    Patch(
        "verl.workers.actor.dp_actor:DataParallelPPOActor.__init__",
        wrapper=f"{_STUBS}:with_padding_helpers",
        reason="Padding-free batches take three helpers from flash-attn, which needs CUDA.",
        until="EasyR1 can pack a batch without flash-attn.",
    ),
]

_ROWS = {
    "ray": _RAY_ROWS,
    "torch": _TORCH_ROWS,
    "accelerate": _ACCELERATE_ROWS,
    "deepspeed": _DEEPSPEED_ROWS,
    "llamafactory": _LLAMAFACTORY_ROWS,
    "verl": _VERL_ROWS,
    "easyr1": _EASYR1_ROWS,
}

_VLLM_WORKER = "vllm.v1.worker.gpu_worker"
_VLLM_WORKER_STUBS = {
    "torch.Event": "inert",
    "torch.cuda.Event": "inert",
    "torch.cuda.Stream": "inert",
    "torch.cuda.stream": "inert",
    "torch.cuda.current_stream": "inert",
    "torch.cuda.default_stream": "inert",
    "torch.cuda.set_stream": "inert",
    "torch.cuda.synchronize": "returns_zero",
    "torch.accelerator.synchronize": "returns_zero",
    "torch.cuda.memory_allocated": "returns_zero",
    "torch.cuda.get_device_properties": "device_properties",
    "torch.Generator": "generator_class",
    "torch.Tensor.pin_memory": "returns_same_tensor",
}
_VLLM_WORKER_OVERRIDES = [
    "init_device",
    "determine_available_memory",
    "compile_or_warm_up_model",
    "sleep",
    "wake_up",
    "_maybe_get_memory_pool_context",
]


def _vllm_rows() -> list[Row]:
    release = compat.installed_release()
    until = _UNTIL_VLLM_ON_CPU

    def override(target: str, reason: str = "vLLM's own needs a CUDA device, and there is none.") -> Override:
        return Override(target, reason=reason, until=until)

    rows = _cuda_stand_ins(_VLLM_WORKER, _VLLM_WORKER_STUBS, until)
    rows += [override(f"{_VLLM_WORKER}:Worker.{method}") for method in _VLLM_WORKER_OVERRIDES]
    rows += [
        PrivateUse(f"{_VLLM_WORKER}:{function}", reason="Our worker's init_device calls it.", until=until)
        for function in ("init_worker_distributed_environment", "set_random_seed")
    ]
    rows.append(override("vllm.platforms.interface:Platform._enum", "It marks our platform as a plugin's."))
    if release.empties_accelerator_cache:
        rows += _cuda_stand_ins(_VLLM_WORKER, {"torch.accelerator.empty_cache": "returns_zero"}, until)
    if release.scopes_allocator_settings:
        rows.append(override(f"{_VLLM_WORKER}:Worker._scoped_allocator_max_split"))
    if release.maps_slots_in_triton:
        slot_mapping = {"BlockTable.compute_slot_mapping": "slot_mapping"}
        rows += _cuda_stand_ins("vllm.v1.worker.block_table", slot_mapping, until)
    if compat.RUNNER_V2 in release.runners:
        rows.append(override("vllm.v1.worker.gpu.buffer_utils:is_uva_available"))
    if release.runner_v2_assumes_cuda:
        rows += _cuda_stand_ins("vllm.v1.worker.gpu.structured_outputs", _TORCH_STUB, until)
        rows.append(override("vllm.v1.worker.cpu.buffer_utils:is_uva_available"))
        rows.append(override("vllm.v1.worker.gpu.sample.gumbel:tldevice", "Triton's interpreter has no libdevice."))
    return rows
