"""What HyRea changes in peft, and relies on there."""

from .row import Patch, Row

ROWS: list[Row] = [
    Patch(
        "peft.config:PeftConfigMixin.to_dict",
        wrapper="hyrea_plugins.transformers_plugin.peft_adapters:write_key",
        reason="An adapter must bring the `hyrea` key with it.",
        until="TODO",
    ),
    Patch(
        "peft.config:PeftConfigMixin.from_peft_type",
        wrapper="hyrea_plugins.transformers_plugin.peft_adapters:read_key",
        reason="An adapter must bring the `hyrea` key with it.",
        until="TODO",
    ),
    Patch(
        "peft.tuners.tuners_utils:BaseTuner.inject_adapter",
        wrapper="hyrea_plugins.transformers_plugin.peft_adapters:apply_key",
        reason="An adapter must bring the `hyrea` key with it.",
        until="TODO",
    ),
]
