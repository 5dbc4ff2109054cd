"""The LLaMA-Factory options that the cold start cannot honour. They are read from the recipe, before anything loads."""

import json
import os
from pathlib import Path
from typing import Any

from hyrea_plugins.cold_start.curriculum import ColdStartOptions
from hyrea_plugins.errors import HyReaError

Recipe = dict[str, Any]

_MUST_BE_OFF = {
    "each row must reach our data processor whole": "packing neat_packing streaming tokenized_path",
    "the curriculum decides the order and size of batches, and when to stop": (
        "auto_find_batch_size disable_shuffling early_stopping_steps group_by_length ignore_data_skip sortish_sampler "
        "accelerator_config.dispatch_batches accelerator_config.split_batches"
    ),
    "HyRea has a loss of its own": "label_smoothing_factor use_asft_loss use_dft_loss use_eaft_loss",
    "the forward in rounds does not return what it needs": (
        "compute_accuracy do_predict include_effective_tokens_per_second predict_with_generate profile_modules"
    ),
    "it would bypass or break the forward in rounds": (
        "enable_liger_kernel fp8 mixture_of_depths neftune_noise_alpha parallelism_config shift_attn torch_compile "
        "torch_compile_backend torch_compile_mode use_hyper_parallel use_kt use_liger_kernel use_mca use_unsloth "
        "use_unsloth_gc use_v1_kernels deepspeed.compile deepspeed.sequence_parallel_size deepspeed.tensor_parallel"
    ),
    "the first pass must be able to gather each layer's weights": (
        "fsdp_config.min_num_params fsdp_config.fsdp_min_num_params fsdp_config.xla "
        "deepspeed.zero_optimization.mics_shard_size "
        "deepspeed.zero_optimization.offload_param.nvme_path deepspeed.zero_optimization.zero_quantized_weights "
        "deepspeed.zero_optimization.zero_quantized_nontrainable_weights"
    ),
    "the markers' rows must be trained and saved with the rest": "pissa_convert pissa_init quantization_bit use_badam",
    "the markers must stay single tokens": "split_special_tokens",
    "steps are ranked by a trained model's entropy": "train_from_scratch",
}
_MUST_STAY = {"average_tokens_across_devices": True, "train_sampling_strategy": "random", "use_fast_tokenizer": True}


def check_recipe(recipe: Recipe, options: ColdStartOptions) -> None:
    for reason, names in _MUST_BE_OFF.items():
        for name in names.split():
            if _setting(recipe, name):
                raise HyReaError(f"`stage: hyrea` cannot use `{name}`: {reason}. Remove it from the recipe.")
    for name, value in _MUST_STAY.items():
        if recipe.get(name, value) != value:
            raise HyReaError(f"`stage: hyrea` needs the default `{name}: {value}`. Remove it from the recipe.")
    if recipe.get("finetuning_type", "lora") not in ("full", "lora"):
        raise HyReaError("`stage: hyrea` must train the markers' rows. Set `finetuning_type` to full or lora.")
    if recipe.get("rope_scaling") == "dynamic":
        raise HyReaError("`stage: hyrea` cannot use `rope_scaling: dynamic`, which changes with the batch's length.")
    if os.environ.get("FSDP_AUTO_WRAP_POLICY") == "SIZE_BASED_WRAP":
        raise HyReaError("`stage: hyrea` gathers FSDP's weights layer by layer. Use TRANSFORMER_BASED_WRAP.")
    if shards_weights(recipe) and options.two_pass is False:
        raise HyReaError("ZeRO-3 and FSDP need two passes. Remove `hyrea.two_pass: false`.")


def two_pass_obstacle(recipe: Recipe, config: Any) -> str | None:
    """The setting, if any, under which two passes would not be exact."""
    if recipe.get("fp16") or _setting(recipe, "deepspeed.fp16.enabled") is True:
        return "`fp16`, whose loss scale the first pass lacks. Use bf16"
    if recipe.get("lora_dropout") and recipe.get("finetuning_type") != "full":
        return "`lora_dropout`, which would differ between the passes. Set it to 0"
    if config.attention_dropout:
        return "this model's attention_dropout, which would differ between the passes. Set it to 0 in config.json"
    return None


def zero_stage(recipe: Recipe) -> int:
    """Also when `accelerate launch` has set DeepSpeed up."""
    file = os.environ.get("ACCELERATE_DEEPSPEED_CONFIG_FILE")
    launched = {"deepspeed": None if file == "none" else file}
    stages = (_setting(each, "deepspeed.zero_optimization.stage") for each in (recipe, launched))
    found = map(str, [*stages, os.environ.get("ACCELERATE_DEEPSPEED_ZERO_STAGE")])
    return next((int(stage) for stage in found if stage.isdigit()), 0)


def fsdp_version(recipe: Recipe) -> int | None:
    if not recipe.get("fsdp") and os.environ.get("ACCELERATE_USE_FSDP", "").lower() != "true":
        return None
    named = _setting(recipe, "fsdp_config.version") or _setting(recipe, "fsdp_config.fsdp_version")
    return int(named or os.environ.get("FSDP_VERSION", 1))


def shards_weights(recipe: Recipe) -> bool:
    return fsdp_version(recipe) is not None or zero_stage(recipe) == 3


def _setting(recipe: Recipe, name: str) -> Any:
    """A dotted name looks inside a section, which may be a JSON file or JSON text."""
    section, *path = name.split(".")
    value = recipe.get(section)
    if path and value and isinstance(value, str):
        try:
            value = json.loads(value if value.startswith("{") else Path(value).read_bytes())
        except (OSError, ValueError) as error:
            raise HyReaError(f"Cannot read `{section}: {value}`: {error}") from error
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    return value
