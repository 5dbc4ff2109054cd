"""What HyRea changes in transformers, and relies on there. Every row holds in 4.57 and in 5.

What only the cold start uses, such as the `Trainer` methods that it overrides, is in `llamafactory.py`.
"""

from .row import Patch, PrivateUse, Row

_PLUGIN = "hyrea_plugins.transformers_plugin"
_UNTIL_4_57_IS_DROPPED = "No supported stack has transformers 4.57."
_UNTIL_LOADING_FAILS = "A checkpoint's format makes it fail to load without this package."

_DECODING: list[Row] = [
    Patch(
        "transformers.generation.utils:GenerationMixin.generate",
        wrapper=f"{_PLUGIN}.generation:hybrid_generate",
        reason="Stock decoding would feed <latent>'s own embedding, and would not force the rest of a span.",
        until="A checkpoint can name an installed package that decodes it, with no `trust_remote_code`.",
    ),
    Patch(
        "transformers.generation.continuous_batching.continuous_api:ContinuousMixin.init_continuous_batching",
        wrapper=f"{_PLUGIN}.generation:refuse_continuous_batching",
        reason="It decodes without calling `generate`, and so with no feedback.",
        until="HyRea feeds latents under continuous batching too.",
    ),
    Patch(
        "transformers.configuration_utils:PretrainedConfig.get_config_dict",
        wrapper=f"{_PLUGIN}.guard:guard_config",
        reason="An engine that we do not know, or could not patch, would decode a HyRea checkpoint with no feedback.",
        until="vLLM and SGLang refuse a checkpoint whose config names a plugin that is not active.",
    ),
]

_SAVING_AND_LOADING: list[Row] = [
    Patch(
        "transformers.configuration_utils:PretrainedConfig.save_pretrained",
        wrapper=f"{_PLUGIN}.saving:add_notice_on_save",
        reason="Nothing would tell a reader of the model card that the checkpoint needs this package.",
        until=_UNTIL_LOADING_FAILS,
    ),
    Patch(
        "transformers.trainer:Trainer.create_model_card",
        wrapper=f"{_PLUGIN}.saving:add_notice_to_trainer_card",
        reason="It overwrites the model card that names this package.",
        until=_UNTIL_LOADING_FAILS,
    ),
    Patch(
        "transformers.configuration_utils:PretrainedConfig.to_json_string",
        wrapper=f"{_PLUGIN}.saving:portable_config",
        reason="transformers 4.57 silently misreads the RoPE settings that transformers 5 saves.",
        until=_UNTIL_4_57_IS_DROPPED,
        upstream="https://github.com/huggingface/transformers/pull/39847",  # which renamed them
    ),
    Patch(
        "transformers.tokenization_utils_base:PreTrainedTokenizerBase.save_pretrained",
        wrapper=f"{_PLUGIN}.saving:portable_tokenizer",
        reason="transformers 4.57 cannot load the tokenizer settings that transformers 5 saves.",
        until=_UNTIL_4_57_IS_DROPPED,
        upstream="https://github.com/huggingface/transformers/pull/45566",
    ),
    Patch(
        "transformers.integrations.peft:PeftAdapterMixin.load_adapter",
        wrapper=f"{_PLUGIN}.peft_adapters:refuse_native_loading",
        reason="It silently skips the embeddings that an adapter has trained for the markers.",
        until="It loads the weights of PEFT's `trainable_token_indices`.",
    ),
]

# The modules that `latent_forward/layer.py` reads need no rows: their names are those of a checkpoint's weights.
_FINAL_NORMS: list[Row] = [
    PrivateUse(
        f"transformers.models.{family.lower()}.modeling_{family.lower()}:{family}Model.norm",
        reason="We take this module's output for the last hidden state, since vLLM can disable a decoder's own hooks.",
        until="`generate` can hand the last hidden state to a callback.",
    )
    for family in ("Llama", "Qwen2", "Qwen3")
]

ROWS: list[Row] = [*_DECODING, *_SAVING_AND_LOADING, *_FINAL_NORMS]
