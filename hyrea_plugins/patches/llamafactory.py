"""What HyRea changes in llamafactory, and relies on there."""

from .row import Patch, Row

ROWS: list[Row] = [
    Patch(
        "llamafactory.train.tuner:_training_function",
        wrapper="llamafactory_ext.stage:training_function",
        reason="Adds `stage: hyrea` and the `hyrea:` options.",
        until="TODO",
    ),
    Patch(
        "llamafactory.data.loader:_get_dataset_processor",
        wrapper="llamafactory_ext.stage:dataset_processor",
        reason="Rows need their steps, and must not be cut at cutoff_len.",
        until="TODO",
    ),
    Patch(
        "llamafactory.train.sft.workflow:get_dataset",
        wrapper="llamafactory_ext.stage:get_dataset",
        reason="Plans the stages and scores the steps, before the model that trains is loaded and sharded.",
        until="TODO",
    ),
    Patch(
        "llamafactory.model.loader:patch_model",
        wrapper="llamafactory_ext.stage:patch_model",
        reason="The markers must be there before an adapter is.",
        until="TODO",
    ),
    Patch(
        "llamafactory.model.adapter:get_peft_model",
        wrapper="llamafactory_ext.stage:get_peft_model",
        reason="LoRA must train the markers' rows too.",
        until="TODO",
    ),
    Patch(
        "llamafactory.model.loader:load_tokenizer",
        wrapper="llamafactory_ext.lora:adapters_tokenizer",
        reason="The base model's tokenizer lacks the markers and the training prompt.",
        until="TODO",
    ),
    Patch(
        "llamafactory.data.template:get_template_and_fix_tokenizer",
        wrapper="llamafactory_ext.prompt:keep_saved_prompt",
        reason="Chat and export would replace the training prompt with the template's own.",
        until="TODO",
    ),
    Patch(
        "llamafactory.train.sft.workflow:CustomSeq2SeqTrainer",
        wrapper="llamafactory_ext.stage:trainer_class",
        reason="Brings the curriculum, the forward in rounds and the weighted loss.",
        until="TODO",
    ),
]
