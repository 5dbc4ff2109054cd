"""What LoRA needs: the adapter trains and saves the markers' embeddings, and brings its own tokenizer."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import find_spec, require_spec

from .hub import hub_options
from .recipe import Recipe, fsdp_version, shards_weights

if TYPE_CHECKING:
    from llamafactory.hparams import ModelArguments
    from llamafactory.model.loader import TokenizerModule
    from peft import LoraConfig
    from transformers import PretrainedConfig

_EMBEDDINGS = "embed_tokens"
_EMBEDDINGS_AND_HEAD = (_EMBEDDINGS, "lm_head")


def check_lora(recipe: Recipe, config: PretrainedConfig, model_args: ModelArguments) -> None:
    """Refuses the LoRA settings under which the markers' embeddings would not be trained or saved."""
    if recipe.get("finetuning_type") == "full":
        return
    if fsdp_version(recipe) == 1:
        raise HyReaError(
            "Under FSDP 1, PEFT hangs when it saves the markers' embeddings. Use LoRA with FSDP 2 or ZeRO-3."
        )
    if _names_embeddings_or_head(recipe.get("lora_target")):
        raise HyReaError("`lora_target` cannot name embed_tokens or lm_head, where the markers' rows are trained.")
    trains_embeddings_in_full = (
        _names_embeddings_or_head(recipe.get("additional_target")) or model_args.resize_vocab or shards_weights(recipe)
    )
    if config.tie_word_embeddings and trains_embeddings_in_full:
        raise HyReaError(
            "LoRA would train whole copies of this model's tied embeddings, and lose one of them at export. Use "
            "`finetuning_type: full`, or do without ZeRO-3, FSDP, `additional_target` and `resize_vocab`."
        )
    adapters = model_args.adapter_name_or_path
    if adapters and not recipe.get("create_new_adapter") and not _is_hyrea_adapter(adapters[-1], model_args):
        raise HyReaError(f"The adapter {adapters[-1]} has no rows for the markers. Set `create_new_adapter: true`.")


def rows_to_train(model_config: PretrainedConfig, new_stop_ids: list[int], checkpoint: str | None) -> list[int]:
    """The markers, and any stop token that is new to the model. A run that resumes keeps its checkpoint's rows.

    A base model has seldom seen its template's `<|im_end|>`, and LoRA alone cannot tell it from other unused tokens.
    """
    if checkpoint is not None:
        from peft import PeftConfig

        saved_rows = PeftConfig.from_pretrained(checkpoint).trainable_token_indices
        if saved_rows:
            return next(iter(saved_rows.values()))  # the same for the embeddings and the LM head
    return [*require_spec(model_config).marker_ids, *new_stop_ids]


def train_rows(recipe: Recipe, model_config: PretrainedConfig, lora_config: LoraConfig, token_ids: list[int]) -> None:
    """Makes the adapter train these tokens' rows of the embeddings and of the LM head.

    PEFT cannot train single rows of sharded weights, so there the embeddings and the LM head are trained in full.
    """
    trained_in_full = set(lora_config.modules_to_save or ())
    if shards_weights(recipe):
        trained_in_full.update(_EMBEDDINGS_AND_HEAD)
    # With tied embeddings, PEFT ties the head's rows itself.
    modules = (_EMBEDDINGS,) if model_config.tie_word_embeddings else _EMBEDDINGS_AND_HEAD
    trained_rows = {module: token_ids for module in modules if module not in trained_in_full}
    lora_config.modules_to_save = sorted(trained_in_full) or None
    lora_config.trainable_token_indices = trained_rows or None


def load_tokenizer(
    original: Callable[[ModelArguments], TokenizerModule],
) -> Callable[[ModelArguments], TokenizerModule]:
    """If a HyRea adapter is loaded, its tokenizer is used: only that has the markers and the training prompt."""

    @functools.wraps(original)
    def wrapper(model_args: ModelArguments) -> TokenizerModule:
        tokenizer_module = original(model_args)
        adapters = [name for name in model_args.adapter_name_or_path or () if _is_hyrea_adapter(name, model_args)]
        if adapters:
            from llamafactory.model.patcher import patch_tokenizer
            from transformers import AutoTokenizer

            tokenizer = AutoTokenizer.from_pretrained(
                adapters[-1], subfolder=model_args.adapter_folder or "", padding_side="right", **hub_options(model_args)
            )
            patch_tokenizer(tokenizer, model_args)
            tokenizer_module["tokenizer"] = tokenizer
        return tokenizer_module

    return wrapper


def _names_embeddings_or_head(targets: object) -> bool:
    return any(module in str(targets) for module in _EMBEDDINGS_AND_HEAD)


def _is_hyrea_adapter(adapter: str, model_args: ModelArguments) -> bool:
    from peft import PeftConfig

    try:
        config = PeftConfig.from_pretrained(adapter, model_args.adapter_folder, **hub_options(model_args))
    except ValueError:  # LLaMA-Factory reports it, when it loads the adapter
        return False
    return find_spec(config) is not None
