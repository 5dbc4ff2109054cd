"""What HyRea changes in transformers, and relies on there."""

from .row import Patch, Row

ROWS: list[Row] = [
    Patch(
        "transformers.configuration_utils:PretrainedConfig.get_config_dict",
        wrapper="hyrea_plugins.transformers_plugin.guard:guard_config",
        reason="An engine that we do not know, or could not patch, would decode a HyRea checkpoint with no feedback.",
        until="TODO",
    ),
    Patch(
        "transformers.configuration_utils:PretrainedConfig.save_pretrained",
        wrapper="hyrea_plugins.transformers_plugin.saving:with_model_card",
        reason="The model card must say that the checkpoint needs this package.",
        until="TODO",
    ),
    Patch(
        "transformers.generation.utils:GenerationMixin.generate",
        wrapper="hyrea_plugins.transformers_plugin.generation:hybrid_generate",
        reason="Stock decoding would feed <latent>'s static embedding.",
        until="TODO",
    ),
    Patch(
        "transformers.generation.continuous_batching.continuous_api:ContinuousMixin.init_continuous_batching",
        wrapper="hyrea_plugins.transformers_plugin.generation:refuse_continuous_batching",
        reason="It decodes without calling `generate`.",
        until="TODO",
    ),
    Patch(
        "transformers.configuration_utils:PretrainedConfig.to_json_string",
        wrapper="hyrea_plugins.transformers_plugin.saving:portable_config",
        reason="transformers 4.57 silently misreads the RoPE settings that transformers 5 saves.",
        until="TODO",
    ),
    Patch(
        "transformers.tokenization_utils_base:PreTrainedTokenizerBase.save_pretrained",
        wrapper="hyrea_plugins.transformers_plugin.saving:portable_tokenizer",
        reason="transformers 4.57 cannot load the tokenizer settings that transformers 5 saves.",
        until="TODO",
    ),
    Patch(
        "transformers.integrations.peft:PeftAdapterMixin.load_adapter",
        wrapper="hyrea_plugins.transformers_plugin.peft_adapters:refuse_native_loading",
        reason="It silently skips the rows that an adapter has trained for the markers.",
        until="TODO",
    ),
    Patch(
        "transformers.trainer:Trainer.create_model_card",
        wrapper="hyrea_plugins.transformers_plugin.saving:trainers_model_card",
        reason="It overwrites the model card that names this package.",
        until="TODO",
    ),
]
