"""Turns a recipe's GPU settings into a CPU's: float32, plain attention, nothing compiled or offloaded."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .environment import ranks

if TYPE_CHECKING:
    from accelerate import FullyShardedDataParallelPlugin
    from accelerate.state import AcceleratorState
    from llamafactory.hparams import FinetuningArguments, ModelArguments
    from omegaconf import DictConfig
    from transformers import PretrainedConfig, PreTrainedModel
    from verl.trainer.config import PPOConfig

LLAMAFACTORY = {"use_cpu": True, "bf16": False, "fp16": False, "flash_attn": "sdpa", "dataloader_num_workers": 0}
_DEEPSPEED_BUCKET_SIZE = 1 << 22  # elements


def _at_most_the_cores(workers: int | None) -> int:
    return min(workers or 0, os.cpu_count() or 1)


def llamafactory_args(original: Callable[..., object]) -> Callable[..., object]:
    """Wraps `get_train_args`, to change a recipe before LLaMA-Factory parses it."""

    @functools.wraps(original)
    def get_train_args(args: dict[str, Any] | list[str] | None = None) -> object:
        if not isinstance(args, dict):
            return original(args)
        recipe = {**copy.deepcopy(args), **LLAMAFACTORY}
        recipe["preprocessing_num_workers"] = _at_most_the_cores(recipe.get("preprocessing_num_workers")) or None
        if "LOCAL_RANK" not in os.environ:
            recipe["deepspeed"] = None  # one process has nothing to shard
        if recipe.get("deepspeed"):
            return _parse_with_deepspeed(original, recipe)
        return original(recipe)

    return get_train_args


def _parse_with_deepspeed(parse: Callable[..., object], recipe: dict[str, Any]) -> object:
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # or it is compiled, which takes minutes
    if isinstance(recipe["deepspeed"], dict):
        zero = recipe["deepspeed"].setdefault("zero_optimization", {})
        zero.update(reduce_bucket_size=_DEEPSPEED_BUCKET_SIZE, allgather_bucket_size=_DEEPSPEED_BUCKET_SIZE)
    parsed = parse(recipe)
    deepspeed.comm.init_distributed("gloo")  # accelerate does this only for GPUs
    return parsed


def llamafactory_model(original: Callable[..., PreTrainedModel]) -> Callable[..., PreTrainedModel]:
    """Wraps `init_adapter`, to train in float32.

    Under LoRA, frozen weights would stay in a checkpoint's bfloat16, which is far slower on most CPUs.
    """

    @functools.wraps(original)
    def init_adapter(
        config: PretrainedConfig,
        model: PreTrainedModel,
        model_args: ModelArguments,
        finetuning_args: FinetuningArguments,
        is_trainable: bool,
    ) -> PreTrainedModel:
        if is_trainable and not _is_sharded_by_zero3(model):
            model = model.float()
        return original(config, model, model_args, finetuning_args, is_trainable)

    return init_adapter


def _is_sharded_by_zero3(model: PreTrainedModel) -> bool:
    return hasattr(next(model.parameters()), "ds_tensor")


def accelerator_state(original: Callable[..., None]) -> Callable[..., None]:
    """Wraps `AcceleratorState.__init__`, to set FSDP up on CPUs as it does on GPUs."""

    @functools.wraps(original)
    def __init__(
        state: AcceleratorState, *args: Any, fsdp_plugin: FullyShardedDataParallelPlugin | None = None, **kwargs: Any
    ) -> None:
        original(state, *args, fsdp_plugin=fsdp_plugin, **kwargs)
        if fsdp_plugin is not None and state.distributed_type == "MULTI_CPU":
            from accelerate import DistributedType, PartialState

            state.distributed_type = DistributedType.FSDP
            PartialState().distributed_type = DistributedType.FSDP
            state.fsdp_plugin = fsdp_plugin
            if state.mixed_precision != "no":
                fsdp_plugin.set_mixed_precision(state.mixed_precision)

    return __init__


def easyr1_config(original: Callable[..., None]) -> Callable[..., None]:
    """Wraps `PPOConfig.post_init`, to change a recipe before EasyR1 derives other settings from it."""

    @functools.wraps(original)
    def post_init(config: PPOConfig) -> None:
        config.trainer.nnodes = 1
        config.trainer.n_gpus_per_node = ranks()
        config.data.filter_overlong_prompts_workers = _at_most_the_cores(config.data.filter_overlong_prompts_workers)
        for policy in (config.worker.actor, config.worker.ref):
            policy.use_torch_compile = False
            policy.offload.offload_params = False
            policy.offload.offload_optimizer = False
            policy.fsdp.enable_cpu_offload = False
            policy.fsdp.torch_dtype = "fp32"
            policy.fsdp.mp_param_dtype = "fp32"
        rollout = config.worker.rollout
        rollout.dtype = "fp32"
        rollout.enforce_eager = True
        rollout.tensor_parallel_size = min(rollout.tensor_parallel_size, ranks())
        original(config)

    return post_init


def verl_config(original: Callable[..., None]) -> Callable[..., None]:
    """Wraps `validate_config`, to change a recipe before verl checks it."""

    @functools.wraps(original)
    def validate_config(config: DictConfig, *args: Any, **kwargs: Any) -> None:
        from omegaconf import OmegaConf

        for key, value in _verl_overrides(config).items():
            OmegaConf.update(config, key, value, force_add=True)
        original(config, *args, **kwargs)

    return validate_config


def _verl_overrides(config: DictConfig) -> dict[str, object]:
    policy = {
        "use_torch_compile": False,
        "fsdp_config": {"use_torch_compile": False, "mixed_precision": {"param_dtype": "fp32"}},
    }
    rollout = config.actor_rollout_ref.rollout
    return {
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
