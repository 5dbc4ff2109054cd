"""Reads where a saved model stops, for GRPO and for evaluation."""

import os

from transformers import GenerationConfig, PretrainedConfig


def read_stop_ids(model_name: str) -> tuple[int, ...]:
    """The stop tokens in the model's generation config, or in its config if it has none."""
    model_name = os.path.expanduser(model_name)
    try:
        saved = GenerationConfig.from_pretrained(model_name).eos_token_id
    except OSError:
        config, _ = PretrainedConfig.get_config_dict(model_name)
        saved = config.get("eos_token_id")
    return (saved,) if isinstance(saved, int) else tuple(saved or ())
