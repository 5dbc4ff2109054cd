"""Every symbol of another project that we wrap, and why. `cpu/patches.py` adds the rows for HYREA_DEVICE=cpu.

This is read at the start of every interpreter, so it imports nothing.
"""


class Patch:
    """Once `module` has been imported, its dotted `symbol` is replaced by `wrapper(symbol)`."""

    def __init__(self, project: str, target: str, wrapper: str, reason: str) -> None:
        self.project = project
        self.module, _, self.symbol = target.partition(":")
        self.wrapper = wrapper
        self.reason = reason

    def __repr__(self) -> str:
        return f"{self.module}:{self.symbol}"


PATCHES = [
    Patch(
        "transformers",
        "transformers.configuration_utils:PretrainedConfig.get_config_dict",
        "hyrea_plugins.guard:guard_config",
        "An engine that we do not know, or could not patch, would decode a HyRea checkpoint with no feedback.",
    ),
    Patch(
        "transformers",
        "transformers.configuration_utils:PretrainedConfig.save_pretrained",
        "hyrea_plugins.checkpoint:with_model_card",
        "The model card must say that the checkpoint needs this package.",
    ),
    Patch(
        "transformers",
        "transformers.generation.utils:GenerationMixin.generate",
        "hyrea_plugins.generation:hybrid_generate",
        "Stock decoding would feed <latent>'s static embedding.",
    ),
    Patch(
        "transformers",
        "transformers.generation.continuous_batching.continuous_api:ContinuousMixin.init_continuous_batching",
        "hyrea_plugins.generation:refuse_continuous_batching",
        "It decodes without calling `generate`.",
    ),
    Patch(
        "transformers",
        "transformers.configuration_utils:PretrainedConfig.to_json_string",
        "hyrea_plugins.checkpoint:portable_config",
        "transformers 4.57 silently misreads the RoPE settings that transformers 5 saves.",
    ),
    Patch(
        "transformers",
        "transformers.tokenization_utils_base:PreTrainedTokenizerBase.save_pretrained",
        "hyrea_plugins.checkpoint:portable_tokenizer",
        "transformers 4.57 cannot load the tokenizer settings that transformers 5 saves.",
    ),
    Patch(
        "transformers",
        "transformers.integrations.peft:PeftAdapterMixin.load_adapter",
        "hyrea_plugins.adapters:refuse_native_loading",
        "It silently skips the rows that an adapter has trained for the markers.",
    ),
    *(
        Patch("peft", target, f"hyrea_plugins.adapters:{wrapper}", "An adapter must bring the `hyrea` key with it.")
        for target, wrapper in (
            ("peft.config:PeftConfigMixin.to_dict", "write_key"),
            ("peft.config:PeftConfigMixin.from_peft_type", "read_key"),
            ("peft.tuners.tuners_utils:BaseTuner.inject_adapter", "apply_key"),
        )
    ),
    Patch(
        "math-verify",
        "hyrea_plugins.reward.verdict:PSParser.AtomContext",
        "hyrea_plugins.reward.verdict:atom_context",
        "With antlr 4.9, which omegaconf requires, the LaTeX parser lacks a method and fails on every percentage.",
    ),
    Patch(
        "math-verify",
        "hyrea_plugins.reward.verdict:grader.sympy_numeric_eq",
        "hyrea_plugins.reward.verdict:numeric_eq",
        "It takes all small values for equal, inside lists, intervals and equations too.",
    ),
    Patch(
        "llamafactory",
        "llamafactory.train.tuner:_training_function",
        "llamafactory_ext.stage:training_function",
        "Adds `stage: hyrea` and the `hyrea:` options.",
    ),
    Patch(
        "llamafactory",
        "llamafactory.data.loader:_get_dataset_processor",
        "llamafactory_ext.stage:dataset_processor",
        "Rows need their steps, and must not be cut at cutoff_len.",
    ),
    Patch(
        "llamafactory",
        "llamafactory.train.sft.workflow:get_dataset",
        "llamafactory_ext.stage:get_dataset",
        "Plans the stages and scores the steps, before the model that trains is loaded and sharded.",
    ),
    Patch(
        "llamafactory",
        "llamafactory.model.loader:patch_model",
        "llamafactory_ext.stage:patch_model",
        "The markers must be there before an adapter is.",
    ),
    Patch(
        "llamafactory",
        "llamafactory.model.adapter:get_peft_model",
        "llamafactory_ext.stage:get_peft_model",
        "LoRA must train the markers' rows too.",
    ),
    Patch(
        "llamafactory",
        "llamafactory.model.loader:load_tokenizer",
        "llamafactory_ext.lora:adapters_tokenizer",
        "The base model's tokenizer lacks the markers and the training prompt.",
    ),
    Patch(
        "llamafactory",
        "llamafactory.data.template:get_template_and_fix_tokenizer",
        "llamafactory_ext.prompt:keep_saved_prompt",
        "Chat and export would replace the training prompt with the template's own.",
    ),
    Patch(
        "llamafactory",
        "llamafactory.train.sft.workflow:CustomSeq2SeqTrainer",
        "llamafactory_ext.stage:trainer_class",
        "Brings the curriculum, the forward in rounds and the weighted loss.",
    ),
    Patch(
        "llamafactory",
        "transformers.trainer:Trainer.create_model_card",
        "hyrea_plugins.checkpoint:trainers_model_card",
        "It overwrites the model card that names this package.",
    ),
    Patch(
        "vllm",
        "vllm.config:VllmConfig.__post_init__",
        "hyrea_plugins.vllm_plugin.checks:config_post_init",
        "Refuses what cannot be exact, and keeps compiled graphs apart from stock ones.",
    ),
    Patch(
        "vllm",
        "vllm.v1.core.sched.scheduler:Scheduler.__init__",
        "hyrea_plugins.vllm_plugin.scheduler:scheduler_init",
        "A <latent> must be the first token of its chunk.",
    ),
    *(
        Patch(
            project,
            f"{module}:WorkerWrapperBase.init_device",
            "hyrea_plugins.vllm_plugin.runners:init_device",
            "Gives the model runner hidden-state feedback.",
        )
        for project, module in (("old vllm", "vllm.worker.worker_base"), ("new vllm", "vllm.v1.worker.worker_base"))
    ),
    *(
        Patch(
            project,
            f"vllm.v1.engine.{target}.process_inputs",
            "hyrea_plugins.vllm_plugin.checks:process_inputs",
            "A request that cannot be decoded must be refused before it reaches the engine.",
        )
        for project, target in (("old vllm", "processor:Processor"), ("new vllm", "input_processor:InputProcessor"))
    ),
    Patch(
        "easyr1",
        "verl.trainer.config:PPOConfig",
        "easyr1_ext.easyr1.config:ppo_config",
        "Adds the `hyrea:` options, and refuses what cannot work before Ray starts.",
    ),
    Patch(
        "easyr1",
        "verl.trainer.data_loader:create_dataloader",
        "easyr1_ext.easyr1.data:create_dataloader",
        "Holds validation rows out, and leaves out rows that cannot be graded.",
    ),
    Patch(
        "easyr1",
        "verl.workers.rollout.vllm_rollout_spmd:vLLMRollout",
        "easyr1_ext.easyr1.rollout:rollout_class",
        "Returns each response's latent vectors.",
    ),
    Patch(
        "easyr1",
        "verl.workers.actor.dp_actor:DataParallelPPOActor",
        "easyr1_ext.easyr1.actor:actor_class",
        "Replays the latents, and takes forced tokens out of the loss.",
    ),
    Patch(
        "easyr1",
        "verl.workers.reward.function:AutoRewardManager",
        "easyr1_ext.easyr1.reward:reward_manager_class",
        "Reward functions get text, and spans must be counted in tokens.",
    ),
    Patch(
        "easyr1",
        "verl.trainer.ray_trainer:RayPPOTrainer",
        "easyr1_ext.easyr1.trainer:trainer_class",
        "Stops a run whose rollouts and actor disagree, before the update.",
    ),
    *(
        Patch(
            project,
            "verl.protocol:ray.init",
            "easyr1_ext.cluster:ray_init",
            "A node that lacks this package would fail late, and with an error that hides the cause.",
        )
        for project in ("easyr1", "verl")
    ),
    Patch(
        "verl",
        "verl.utils.config:validate_config",
        "easyr1_ext.upstream.config:validate_config",
        "Refuses what cannot work before Ray starts.",
    ),
    Patch(
        "verl",
        "verl.utils.fsdp_utils:get_init_weight_context_manager",
        "easyr1_ext.upstream.loading:init_weight_context",
        "Next to LLaMA-Factory, verl cannot load untied embeddings on more than one rank.",
    ),
    Patch(
        "verl",
        "verl.trainer.ppo.v1.trainer_base:PPOTrainer._init_dataloader",
        "easyr1_ext.upstream.trainer:init_dataloader",
        "Holds validation rows out, leaves out rows that cannot be graded, and keeps an earlier launch's log.",
    ),
    Patch(
        "verl",
        "verl.trainer.ppo.v1.trainer_base:PPOTrainer._compute_old_log_prob",
        "easyr1_ext.upstream.trainer:compute_old_log_prob",
        "verl trains on after a rollout has failed, or when rollouts and actor disagree, and logs no reward parts.",
    ),
]
