"""The LLaMA-Factory options that the cold start cannot honour."""

import json
import os
from pathlib import Path
from typing import Any

from hyrea_plugins.errors import HyReaError

_MUST_BE_OFF = {
    "each row must reach our data processor whole": "packing neat_packing streaming tokenized_path",
    "the curriculum decides the order and size of batches": (
        "auto_find_batch_size disable_shuffling group_by_length ignore_data_skip"
    ),
    "HyRea has a loss of its own": "label_smoothing_factor use_asft_loss use_dft_loss use_eaft_loss",
    "the forward in rounds does not return what it needs": (
        "compute_accuracy do_predict include_effective_tokens_per_second predict_with_generate"
    ),
    "it would bypass or break the forward in rounds": (
        "enable_liger_kernel mixture_of_depths neftune_noise_alpha parallelism_config shift_attn torch_compile "
        "use_hyper_parallel use_kt use_mca use_unsloth use_unsloth_gc use_v1_kernels"
    ),
    "the markers must stay single tokens": "split_special_tokens",
}
_MUST_STAY = {"average_tokens_across_devices": True, "train_sampling_strategy": "random", "use_fast_tokenizer": True}


def check_recipe(recipe: dict[str, Any]) -> None:
    for reason, names in _MUST_BE_OFF.items():
        for name in names.split():
            if recipe.get(name):
                raise HyReaError(f"`stage: hyrea` cannot use `{name}`: {reason}. Remove it from the recipe.")
    for name, value in _MUST_STAY.items():
        if recipe.get(name, value) != value:
            raise HyReaError(f"`stage: hyrea` needs the default `{name}: {value}`. Remove it from the recipe.")
    if recipe.get("finetuning_type") != "full":
        raise HyReaError("`stage: hyrea` trains all weights, the markers' among them. Set `finetuning_type: full`.")
    if _shards_weights(recipe):
        raise HyReaError(
            "`stage: hyrea` cannot use ZeRO-3 or FSDP: ranks run different numbers of rounds, and would wait for each "
            "other's weights forever. Use ZeRO-2 or DDP."
        )


def _shards_weights(recipe: dict[str, Any]) -> bool:
    deepspeed = recipe.get("deepspeed") or {}
    if isinstance(deepspeed, str):
        deepspeed = json.loads(Path(deepspeed).read_bytes())
    stages = deepspeed.get("zero_optimization", {}).get("stage"), os.environ.get("ACCELERATE_DEEPSPEED_ZERO_STAGE")
    uses_fsdp = recipe.get("fsdp") or os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"
    return bool(uses_fsdp) or "3" in map(str, stages)
