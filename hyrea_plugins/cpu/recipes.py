"""Turns a recipe's GPU settings into a CPU's: float32, plain attention, nothing compiled or offloaded."""

import copy
import functools
import os
from collections.abc import Callable
from typing import Any

from .environment import ranks

LLAMAFACTORY = {"use_cpu": True, "bf16": False, "fp16": False, "flash_attn": "sdpa", "dataloader_num_workers": 0}


def _cores(wanted: int | None) -> int:
    return min(wanted or 0, os.cpu_count() or 1)


def llamafactory_args(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def get_train_args(args: Any = None) -> Any:
        if not isinstance(args, dict):
            return stock(args)
        args = {**copy.deepcopy(args), **LLAMAFACTORY}
        args["preprocessing_num_workers"] = _cores(args.get("preprocessing_num_workers")) or None
        if "LOCAL_RANK" not in os.environ:
            args["deepspeed"] = None  # one process has nothing to shard
        elif args.get("deepspeed"):
            import deepspeed

            deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # or it is compiled, for minutes
            if isinstance(args["deepspeed"], dict):
                buckets = {"reduce_bucket_size": 1 << 22, "allgather_bucket_size": 1 << 22}
                args["deepspeed"].setdefault("zero_optimization", {}).update(buckets)
            parsed = stock(args)
            deepspeed.comm.init_distributed("gloo")  # accelerate does this only for GPUs
            return parsed
        return stock(args)

    return get_train_args


def llamafactory_model(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def init_adapter(config: Any, model: Any, model_args: Any, finetuning_args: Any, is_trainable: bool) -> Any:
        """Under LoRA, frozen weights would stay in a checkpoint's bfloat16, which is far slower on most CPUs."""
        widen = is_trainable and not hasattr(next(model.parameters()), "ds_tensor")
        return stock(config, model.float() if widen else model, model_args, finetuning_args, is_trainable)

    return init_adapter


def accelerator_state(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def __init__(state: Any, *args: Any, fsdp_plugin: Any = None, **kwargs: Any) -> None:
        stock(state, *args, fsdp_plugin=fsdp_plugin, **kwargs)
        if fsdp_plugin is not None and state.distributed_type == "MULTI_CPU":
            from accelerate import DistributedType, PartialState

            state.distributed_type = PartialState().distributed_type = DistributedType.FSDP
            state.fsdp_plugin = fsdp_plugin
            if state.mixed_precision != "no":
                fsdp_plugin.set_mixed_precision(state.mixed_precision)

    return __init__


def easyr1_config(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def post_init(config: Any) -> None:
        actor, rollout = config.worker.actor, config.worker.rollout
        config.trainer.nnodes, config.trainer.n_gpus_per_node = 1, ranks()
        config.data.filter_overlong_prompts_workers = _cores(config.data.filter_overlong_prompts_workers)
        for part in (actor, config.worker.ref):
            part.use_torch_compile = part.fsdp.enable_cpu_offload = False
            part.offload.offload_params = part.offload.offload_optimizer = False
            part.fsdp.torch_dtype = part.fsdp.mp_param_dtype = "fp32"
        rollout.dtype, rollout.enforce_eager = "fp32", True
        rollout.tensor_parallel_size = min(rollout.tensor_parallel_size, ranks())
        stock(config)

    return post_init


def verl_config(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def validate_config(config: Any, *args: Any, **kwargs: Any) -> None:
        from omegaconf import OmegaConf

        policy = {
            "use_torch_compile": False,
            "fsdp_config": {"use_torch_compile": False, "mixed_precision": {"param_dtype": "fp32"}},
        }
        rollout = config.actor_rollout_ref.rollout
        changes = {
            "trainer": {"device": "cpu", "nnodes": 1, "n_gpus_per_node": ranks()},
            "data.dataloader_num_workers": 0,
            "reward.num_workers": min(config.reward.num_workers, 1),
            "transfer_queue.backend.SimpleStorage.num_data_storage_units": 1,
            "actor_rollout_ref.model.override_config.attn_implementation": "sdpa",
            "actor_rollout_ref.actor": policy,
            "actor_rollout_ref.ref": policy,
            "actor_rollout_ref.rollout": {
                "dtype": "float32",
                "enforce_eager": True,
                "tensor_model_parallel_size": min(rollout.tensor_model_parallel_size, ranks()),
                "max_model_len": rollout.max_model_len or rollout.prompt_length + rollout.response_length,
                "agent": {"num_workers": 1},
                "checkpoint_engine": {"update_weights_bucket_megabytes": 256},
            },
        }
        for key, value in changes.items():
            OmegaConf.update(config, key, value, force_add=True)
        stock(config, *args, **kwargs)

    return validate_config
