"""What LoRA needs: the markers' rows train and are saved with the adapter, which also brings its own tokenizer."""

import functools
from collections.abc import Callable
from typing import Any

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import find_spec, require_spec

from .checks import Recipe, fsdp_version, shards_weights
from .hub import hub_options

_TABLES = ("embed_tokens", "lm_head")


def check_lora(recipe: Recipe, config: Any, model_args: Any) -> None:
    if recipe.get("finetuning_type") == "full":
        return
    if fsdp_version(recipe) == 1:
        raise HyReaError("Under FSDP 1, PEFT hangs when it saves the markers' rows. Use LoRA with FSDP 2 or ZeRO-3.")
    if any(table in str(recipe.get("lora_target")) for table in _TABLES):
        raise HyReaError("`lora_target` cannot name embed_tokens or lm_head, where the markers' rows are trained.")
    trains_tables = any(table in str(recipe.get("additional_target")) for table in _TABLES) or model_args.resize_vocab
    if config.tie_word_embeddings and (trains_tables or shards_weights(recipe)):
        raise HyReaError(
            "LoRA would train whole copies of this model's tied embeddings, and lose one of them at export. Use "
            "`finetuning_type: full`, or do without ZeRO-3, FSDP, `additional_target` and `resize_vocab`."
        )
    adapters = model_args.adapter_name_or_path
    if adapters and not recipe.get("create_new_adapter") and not _is_ours(adapters[-1], model_args):
        raise HyReaError(f"The adapter {adapters[-1]} has no rows for the markers. Set `create_new_adapter: true`.")


def train_marker_rows(recipe: Recipe, model_config: Any, lora_config: Any) -> None:
    """Only those three rows, where PEFT can do that. With sharded weights it cannot, and both tables train whole."""
    whole = {*(lora_config.modules_to_save or ()), *(_TABLES if shards_weights(recipe) else ())}
    tables = _TABLES[:1] if model_config.tie_word_embeddings else _TABLES  # PEFT ties the head's rows itself
    ids = list(require_spec(model_config).marker_ids)
    lora_config.modules_to_save = sorted(whole) or None
    lora_config.trainable_token_indices = {table: ids for table in tables if table not in whole} or None


def adapters_tokenizer(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def load_tokenizer(model_args: Any) -> Any:
        parts = stock(model_args)
        if ours := [adapter for adapter in model_args.adapter_name_or_path or () if _is_ours(adapter, model_args)]:
            from llamafactory.model.patcher import patch_tokenizer
            from transformers import AutoTokenizer

            options = {"subfolder": model_args.adapter_folder or "", "padding_side": "right", **hub_options(model_args)}
            parts["tokenizer"] = AutoTokenizer.from_pretrained(ours[-1], **options)
            patch_tokenizer(parts["tokenizer"], model_args)
        return parts

    return load_tokenizer


def _is_ours(adapter: str, model_args: Any) -> bool:
    from peft import PeftConfig

    try:
        config = PeftConfig.from_pretrained(adapter, model_args.adapter_folder, **hub_options(model_args))
    except ValueError:  # LLaMA-Factory reports it, when it loads the adapter
        return False
    return find_spec(config) is not None
