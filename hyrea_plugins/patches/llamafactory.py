"""What the cold start changes in LLaMA-Factory and its trainer, and relies on there."""

from .row import Override, Patch, PrivateUse, Row

_NO_PLUGINS = "LLaMA-Factory lets a package register a stage, with its own data processor and trainer."
_NO_TRAINER_HOOK = "transformers' Trainer has a callback or an argument for it."
_OWN_TEMPLATES = "LLaMA-Factory can build its ids with the tokenizer's chat template."
_TRAINER = "llamafactory.train.sft.trainer:CustomSeq2SeqTrainer"
_PROCESSOR = "llamafactory.data.processor:SupervisedDatasetProcessor"

_STAGE: list[Row] = [
    Patch(
        "llamafactory.train.tuner:_training_function",
        wrapper="llamafactory_ext.stage:training_function",
        reason="LLaMA-Factory knows neither `stage: hyrea` nor the `hyrea:` options.",
        until=_NO_PLUGINS,
    ),
    Patch(
        "llamafactory.train.sft.workflow:get_dataset",
        wrapper="llamafactory_ext.stage:get_dataset",
        reason="The stages must be planned and the steps scored before the model that trains is loaded and sharded.",
        until=_NO_PLUGINS,
    ),
    Patch(
        "llamafactory.data.loader:load_dataset",
        wrapper="llamafactory_ext.stage:load_dataset",
        reason="A CSV as Excel saves it would be refused, and a cell that holds only a number would not be text.",
        until="LLaMA-Factory lets a package register a reader for a type of file.",
    ),
    Patch(
        "llamafactory.data.converter:get_dataset_converter",
        wrapper="llamafactory_ext.stage:get_dataset_converter",
        reason="The converters drop `reasoning_content`, so the model would learn to leave its thinking empty.",
        until="LLaMA-Factory's converters keep a message's reasoning.",
    ),
    Patch(
        "llamafactory.data.loader:_get_dataset_processor",
        wrapper="llamafactory_ext.stage:get_dataset_processor",
        reason="Rows need their steps, and must not be cut at cutoff_len.",
        until=_NO_PLUGINS,
    ),
    Patch(
        "llamafactory.model.adapter:get_peft_model",
        wrapper="llamafactory_ext.stage:get_peft_model",
        reason="LoRA would leave the markers' embeddings untrained.",
        until="LLaMA-Factory passes `trainable_token_indices` on to PEFT.",
    ),
    Patch(
        "llamafactory.train.sft.workflow:CustomSeq2SeqTrainer",
        wrapper="llamafactory_ext.stage:make_trainer",
        reason="The cold start needs its curriculum, its forward and its loss.",
        until=_NO_PLUGINS,
        upstream="https://github.com/hiyouga/LlamaFactory/issues/8084",
    ),
]

# These also act in `chat`, `api` and `export`, whenever the model or an adapter is HyRea's.
_SAVED_PROMPT: list[Row] = [
    Patch(
        "llamafactory.model.loader:load_tokenizer",
        wrapper="llamafactory_ext.lora:load_tokenizer",
        reason="The base model's tokenizer lacks the markers and the training prompt.",
        until="LLaMA-Factory loads the tokenizer that was saved with an adapter.",
    ),
    Patch(
        "llamafactory.data.template:get_template_and_fix_tokenizer",
        wrapper="llamafactory_ext.stage:get_template_and_fix_tokenizer",
        reason="Training and chat would ask in other words than GRPO and serving, which use the chat template.",
        until=_OWN_TEMPLATES,
    ),
    Patch(
        "llamafactory.model.loader:patch_model",
        wrapper="llamafactory_ext.stage:patch_model",
        reason="The markers must be added before an adapter is, and the model must stop where its turns end.",
        until=_NO_PLUGINS,
    ),
]

_TRAINER_OVERRIDES = {
    "_get_train_sampler": "The stock sampler would shuffle the stages together.",
    "_get_num_items_in_batch": "The loss must be divided by the global batch's total weight, not by a token count.",
    "_prepare_inputs": "DeepSpeed would round the loss's weights to bfloat16.",
    "compute_loss": "The stock loss would feed each <latent> its static embedding.",
    "model_accepts_loss_kwargs": "The loss would be divided by the accumulation steps twice.",
    "prediction_step": "Evaluation needs the same forward and loss as training.",
    "evaluation_loop": "The evaluation's losses are weighted means over all ranks.",
    "log": "The logs need the stage and each term of the loss.",
    "train": "The run must end by saying whether the model has learned to open spans.",
    "_save_checkpoint": "A checkpoint needs its run record, and each stage's weights must be kept.",
    "_save_rng_state": "The first rank could finish a checkpoint that another rank is still writing.",
}
_TRAINER_ROWS: list[Row] = [
    *(
        Override(f"{_TRAINER}.{name}", reason=reason, until=_NO_TRAINER_HOOK)
        for name, reason in _TRAINER_OVERRIDES.items()
    ),
    *(
        Override(
            f"{_TRAINER}.{name}",
            reason="transformers 4 resumes with the checkpoint's micro-batch size instead of the recipe's.",
            until="Every supported transformers has the fix.",
            upstream="https://github.com/huggingface/transformers/pull/43770",
        )
        for name in ("get_train_dataloader", "_train_batch_size")
    ),
    PrivateUse(
        "transformers.integrations.deepspeed:_hf_deepspeed_config_weak_ref",
        reason="The model that scores the steps must load unsharded, and the one that trains sharded again.",
        until="transformers can load one model without ZeRO-3 while ZeRO-3 is set up.",
    ),
]

_DATA: list[Row] = [
    Override(f"{_PROCESSOR}.preprocess_dataset", reason="Rows would lack their steps.", until=_NO_PLUGINS),
    Override(f"{_PROCESSOR}.print_data_example", reason="A left-out row has no ids to print.", until=_NO_PLUGINS),
    Override(
        "llamafactory.data.template:Template._encode",
        reason="The ids would come from LLaMA-Factory's slots, which cannot say all that a chat template does.",
        until=_OWN_TEMPLATES,
    ),
    PrivateUse(
        "llamafactory.data.template:Template._get_jinja_template",
        reason="It writes the chat template for a model that has none, or that is trained in another format.",
        until="LLaMA-Factory has a public way to write a template as Jinja.",
    ),
    *(
        PrivateUse(f"llamafactory.data.{target}", reason=reason, until=_OWN_TEMPLATES)
        for target, reason in {
            "template:ReasoningTemplate": "It tells whether a named template has thinking.",
            "converter:AlpacaDatasetConverter": "Its rows keep their reasoning in a column, not in a message.",
            "converter:OpenAIDatasetConverter": "It adds words of its own to the system message, which we undo.",
            "formatter:ToolFormatter": "`api` needs one that reads calls as the chat template writes them.",
            "tool_utils:TOOLS": "It lists the formats that a `ToolFormatter` can read.",
            "tool_utils:FunctionCall": "Calls are written as text, if the chat template has no tools.",
            "formatter:FunctionFormatter.tool_utils": "It writes those calls.",
        }.items()
    ),
]

ROWS = _STAGE + _SAVED_PROMPT + _TRAINER_ROWS + _DATA
