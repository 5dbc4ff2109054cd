"""The LLaMA-Factory settings that the cold start cannot honour. They are refused before anything loads."""

import os

from hyrea_plugins.cold_start.options import ColdStartOptions
from hyrea_plugins.errors import HyReaError

from .recipe import Recipe, read_setting, shards_weights

# By reason.
_MUST_BE_OFF = {
    "each row must reach our data processor whole": ["packing", "neat_packing", "streaming", "tokenized_path"],
    "the curriculum decides the order and size of batches, and when to stop": [
        "auto_find_batch_size",
        "disable_shuffling",
        "early_stopping_steps",
        "group_by_length",
        "ignore_data_skip",
        "sortish_sampler",
        "accelerator_config.dispatch_batches",
        "accelerator_config.split_batches",
    ],
    "HyRea has a loss of its own": ["label_smoothing_factor", "use_asft_loss", "use_dft_loss", "use_eaft_loss"],
    "the forward in rounds does not return what it needs": [
        "compute_accuracy",
        "do_predict",
        "include_effective_tokens_per_second",
        "predict_with_generate",
        "profile_modules",
    ],
    "it would bypass or break the forward in rounds": [
        "enable_liger_kernel",
        "fp8",
        "mixture_of_depths",
        "neftune_noise_alpha",
        "parallelism_config",
        "shift_attn",
        "torch_compile",
        "torch_compile_backend",
        "torch_compile_mode",
        "use_hyper_parallel",
        "use_kt",
        "use_liger_kernel",
        "use_mca",
        "use_unsloth",
        "use_unsloth_gc",
        "use_v1_kernels",
        "deepspeed.compile",
        "deepspeed.sequence_parallel_size",
        "deepspeed.tensor_parallel",
    ],
    "the first pass must be able to gather each layer's weights": [
        "fsdp_config.min_num_params",
        "fsdp_config.fsdp_min_num_params",
        "fsdp_config.xla",
        "deepspeed.zero_optimization.mics_shard_size",
        "deepspeed.zero_optimization.offload_param.nvme_path",
        "deepspeed.zero_optimization.zero_quantized_weights",
        "deepspeed.zero_optimization.zero_quantized_nontrainable_weights",
    ],
    "the markers' embeddings must be trained and saved with the other weights": [
        "pissa_convert",
        "pissa_init",
        "quantization_bit",
        "use_badam",
    ],
    "the markers must stay single tokens": ["split_special_tokens"],
    "steps are ranked by a trained model's entropy": ["train_from_scratch"],
}
_MUST_KEEP_DEFAULT = {
    "average_tokens_across_devices": True,
    "train_sampling_strategy": "random",
    "use_fast_tokenizer": True,
}


def check_recipe(recipe: Recipe, options: ColdStartOptions) -> None:
    """Raises for the first setting that the cold start cannot honour."""
    for reason, names in _MUST_BE_OFF.items():
        for name in names:
            if read_setting(recipe, name):
                raise HyReaError(f"`stage: hyrea` cannot use `{name}`: {reason}. Remove it from the recipe.")
    for name, default in _MUST_KEEP_DEFAULT.items():
        if recipe.get(name, default) != default:
            raise HyReaError(f"`stage: hyrea` needs the default `{name}: {default}`. Remove it from the recipe.")
    if recipe.get("finetuning_type", "lora") not in ("full", "lora"):
        raise HyReaError("`stage: hyrea` must train the markers' embeddings. Set `finetuning_type` to full or lora.")
    if recipe.get("rope_scaling") == "dynamic":
        raise HyReaError("`stage: hyrea` cannot use `rope_scaling: dynamic`, which changes with the batch's length.")
    if os.environ.get("FSDP_AUTO_WRAP_POLICY") == "SIZE_BASED_WRAP":
        raise HyReaError("`stage: hyrea` gathers FSDP's weights layer by layer. Use TRANSFORMER_BASED_WRAP.")
    if shards_weights(recipe) and options.two_pass is False:
        raise HyReaError("ZeRO-3 and FSDP need two passes. Remove `hyrea.two_pass: false`.")
