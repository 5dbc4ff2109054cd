"""What HyRea changes in PEFT, and relies on there."""

from .row import Patch, PrivateUse, Row

_WRAPPERS = "hyrea_plugins.transformers_plugin.peft_adapters"
_UNTIL_CUSTOM_KEYS = "PEFT keeps a custom key in adapter_config.json, as transformers does in config.json."

ROWS: list[Row] = [
    Patch(
        "peft.config:PeftConfigMixin.to_dict",
        wrapper=f"{_WRAPPERS}:write_key",
        reason="An adapter would be saved without the `hyrea` key, and so decode with no feedback.",
        until=_UNTIL_CUSTOM_KEYS,
    ),
    Patch(
        "peft.config:PeftConfigMixin.from_peft_type",
        wrapper=f"{_WRAPPERS}:read_key",
        reason="It drops the `hyrea` key as unknown when it loads an adapter's config.",
        until=_UNTIL_CUSTOM_KEYS,
        upstream="https://github.com/huggingface/peft/pull/2038",  # which made it drop unknown keys
    ),
    Patch(
        "peft.tuners.tuners_utils:BaseTuner.inject_adapter",
        wrapper=f"{_WRAPPERS}:apply_key",
        reason="The base model would get neither the adapter's `hyrea` key nor room for the markers' embeddings.",
        until="An adapter can resize its base model's vocabulary and add to its config.",
    ),
    PrivateUse(
        "peft.tuners.tuners_utils:BaseTuner.peft_config",
        reason="It holds the adapters' configs, from which the `hyrea` key is read and to which it is written.",
        until="`inject_adapter` is given the adapter's config, and a model has a public way to list its adapters'.",
    ),
    PrivateUse(
        "peft.tuners.lora.config:LoraConfig.trainable_token_indices",
        reason="The cold start sets it on a finished config. Under another name, the markers would stay untrained.",
        until="LLaMA-Factory passes this option to `LoraConfig` itself.",
    ),
    PrivateUse(
        "peft.tuners.lora.config:LoraConfig.modules_to_save",
        reason="Under ZeRO-3 and FSDP, the cold start sets it in the same way, to train the embeddings and LM head.",
        until="`trainable_token_indices` works with sharded weights.",
    ),
]
