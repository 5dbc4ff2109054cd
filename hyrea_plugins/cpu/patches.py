"""The rows of the patch table that apply under HYREA_DEVICE=cpu.

A symbol is reached through the module whose import calls for it, so `gpu_worker:torch.cuda.Stream` replaces torch's
own class, but only in processes that run a vLLM worker.
"""

from importlib.metadata import version

from ..patches.row import Patch


def _rows(project: str, module: str, reason: str, wrappers: dict[str, str]) -> list[tuple[str, Patch]]:
    """Each key of `wrappers` lists symbols."""
    return [
        (project, Patch(f"{module}:{symbol}", f"{__package__}.{wrapper}", reason=reason, until="TODO"))
        for symbols, wrapper in wrappers.items()
        for symbol in symbols.split()
    ]


_NO_CUDA = "There is no CUDA device."
_NO_COPY = "FSDP saves by moving to the CPU, which makes no copy here, and then frees or reuses the original."
_GPU_RECIPE = "Recipes are written for GPUs."

CPU_PATCHES = [
    *_rows(
        "ray", "ray", "Ray must stay on this machine, and offer GPUs that it does not have.", {"init": "local:init"}
    ),
    *_rows(
        "ray",
        "ray._common.usage.usage_lib",
        "Ray asks cloud metadata addresses even with usage statistics off.",
        {"get_cloud_from_metadata_requests": "local:no_cloud"},
    ),
    *_rows(
        "torch",
        "torch.distributed",
        "NCCL needs a GPU, and torch's rendezvous listens on every address.",
        {"init_process_group": "local:init_process_group"},
    ),
    *_rows(
        "torch",
        "torch.distributed",
        "Asked for a mean, gloo in torch 2.8 gives the sum, which multiplies FSDP 2's gradients.",
        {"reduce_scatter_tensor": "local:reduce_scatter"},
    ),
    *_rows(
        "torch",
        "torch.distributed.fsdp._init_utils",
        "FSDP refuses to broadcast CPU tensors, which gloo does well.",
        {"_check_module_states_for_sync_module_states": "stubs:zero"},
    ),
    *_rows("torch", "torch.distributed.fsdp._flat_param", _NO_COPY, {"FlatParamHandle.to_cpu": "stubs:inert"}),
    *_rows(
        "torch",
        "torch.distributed.fsdp._optim_utils",
        _NO_COPY,
        {"_unflatten_orig_param_states": "stubs:copy_states"},
    ),
    *_rows(
        "accelerate",
        "accelerate.state",
        "It sets FSDP up only for GPUs, and names the device cpu:0, which FSDP and torch.load refuse.",
        {"AcceleratorState.__init__": "recipes:accelerator_state", "PartialState.set_device": "stubs:set_device"},
    ),
    *_rows("llamafactory", "llamafactory.train.tuner", _GPU_RECIPE, {"get_train_args": "recipes:llamafactory_args"}),
    *_rows("llamafactory", "llamafactory.model.loader", _GPU_RECIPE, {"init_adapter": "recipes:llamafactory_model"}),
    *_rows(
        "vllm",
        "vllm.v1.worker.gpu_worker",
        _NO_CUDA,
        {
            "torch.Event torch.cuda.Event torch.cuda.Stream torch.cuda.stream": "stubs:inert",
            "torch.cuda.current_stream torch.cuda.default_stream torch.cuda.set_stream": "stubs:inert",
            "torch.cuda.synchronize torch.accelerator.synchronize torch.cuda.memory_allocated": "stubs:zero",
            "torch.cuda.get_device_properties": "stubs:device_properties",
            "torch.Generator": "stubs:generator",
            "torch.Tensor.pin_memory": "stubs:same_tensor",
        },
    ),
    *_rows("new vllm", "vllm.v1.worker.gpu_worker", _NO_CUDA, {"torch.accelerator.empty_cache": "stubs:zero"}),
    *_rows(
        "vllm 0.24",
        "vllm.v1.worker.block_table",
        "It is a Triton kernel.",
        {"BlockTable.compute_slot_mapping": "stubs:slot_mapping"},
    ),
    *_rows("vllm 0.24", "vllm.v1.worker.gpu.structured_outputs", _NO_CUDA, {"torch": "stubs:torch_without_devices"}),
    *_rows("verl", "verl.utils.config", _GPU_RECIPE, {"validate_config": "recipes:verl_config"}),
    *_rows("verl", "verl.utils.fsdp_utils", _NO_CUDA, {"torch.Tensor.pin_memory": "stubs:same_tensor"}),
    *_rows("verl", "verl.utils.fsdp_utils", _NO_COPY, {"collect_lora_params": "stubs:copying_to_cpu"}),
    *_rows("easyr1", "verl.trainer.config", _GPU_RECIPE, {"PPOConfig.post_init": "recipes:easyr1_config"}),
    *_rows(
        "easyr1",
        "verl.workers.fsdp_workers",
        _NO_CUDA,
        {
            "torch.cuda.current_device torch.cuda.get_device_name": "stubs:cpu",
            "torch.cuda.max_memory_allocated torch.cuda.max_memory_reserved": "stubs:zero",
            "torch.cuda.mem_get_info": "stubs:memory_info",
            "torch.cuda.get_rng_state torch.cuda.set_rng_state": "stubs:cpu_rng",
            "init_device_mesh": "stubs:device_mesh",
            "get_init_fn": "stubs:init_fn",
            "AutoModelForCausalLM": "stubs:auto_model",
        },
    ),
    *_rows("easyr1", "verl.protocol", _NO_CUDA, {"TensorDict.cuda": "stubs:same_tensor"}),
    *_rows("easyr1", "verl.utils.seqlen_balancing", _NO_CUDA, {"torch": "stubs:torch_without_devices"}),
    *_rows(
        "easyr1", "verl.utils.checkpoint.fsdp_checkpoint_manager", _NO_CUDA, {"torch": "stubs:torch_without_devices"}
    ),
    *_rows(
        "easyr1",
        "verl.workers.actor.dp_actor",
        "Padding-free batches take three helpers from flash-attn.",
        {"DataParallelPPOActor.__init__": "stubs:with_padding_helpers"},
    ),
]


def cpu_rows_of(framework: str) -> list[Patch]:
    names = [framework]
    if framework == "vllm":
        names += {"0.11": [], "0.24": ["new vllm", "vllm 0.24"]}.get(version("vllm")[:4], ["new vllm"])
    return [patch for name, patch in CPU_PATCHES if name in names]
