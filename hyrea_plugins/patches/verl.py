"""What HyRea changes in upstream verl, and relies on there.

The agent loop, the training engine and the vLLM server go in through verl's registries, so they need no patch. They
are subclasses of verl's own, though, and so the methods that they override are listed.
"""

from .row import Override, Patch, PrivateUse, Row

_TRAINER = "verl.trainer.ppo.v1.trainer_base:PPOTrainer"
_ENGINE = "verl.workers.engine:FSDPEngineWithLMHead"
_AGENT_LOOP_MODULE = "verl.experimental.agent_loop.agent_loop"
SERVER_MODULE = "verl.workers.rollout.vllm_rollout.vllm_async_server"

_UNTIL_UPDATE_CALLBACK = "verl's trainer has a callback that sees the batch and the step before each update."
_UNTIL_FORWARD_HOOK = "verl's engine takes a hook that runs around the forward of each micro-batch."
_UNTIL_REQUEST_HOOKS = "verl's vLLM server takes hooks for its start and for each request, with access to the engine."

ROWS: list[Row] = [
    # The start of a job
    Patch(
        "verl.utils.config:validate_config",
        wrapper="easyr1_ext.upstream.config:validate_config",
        reason="Nothing would check the recipe, or attach the job to it, before Ray starts.",
        until="verl lets a plugin check the recipe on the driver.",
    ),
    Patch(
        "verl.protocol:ray.init",
        wrapper="easyr1_ext.cluster:ray_init",
        reason="A node that lacks this package would fail late, and with an error that hides the cause.",
        until="verl calls a plugin between starting Ray and creating its first actor.",
    ),
    Patch(
        "verl.utils.fsdp_utils:get_init_weight_context_manager",
        wrapper="easyr1_ext.upstream.loading:init_weight_context",
        reason="With transformers 5 and LLaMA-Factory's accelerate, no verl job, stock or HyRea, can load untied "
        "embeddings on more than one rank: `Parameter()` is passed `_is_hf_initialized`.",
        until="LLaMA-Factory allows an accelerate whose `init_empty_weights` accepts that attribute.",
        upstream="https://github.com/verl-project/verl/issues/4367",
    ),
    # The trainer
    Patch(
        f"{_TRAINER}._init_dataloader",
        wrapper="easyr1_ext.upstream.trainer:init_dataloader",
        reason="Validation questions and rows that cannot be graded would be trained on, and an earlier log be lost.",
        until="A custom dataset class is told whether it is for training, and verl's file logger appends.",
    ),
    PrivateUse(
        "verl.utils.tracking:FileLogger.filepath",
        reason="The logger empties this file at each launch, so its path is worked out first, by the same rule.",
        until="verl's file logger appends when a run resumes.",
    ),
    Patch(
        f"{_TRAINER}._compute_old_log_prob",
        wrapper="easyr1_ext.upstream.trainer:compute_old_log_prob",
        reason="verl trains on after a failed rollout, or when rollouts and actor disagree, and logs no reward parts.",
        until=_UNTIL_UPDATE_CALLBACK,
    ),
    PrivateUse(
        f"{_TRAINER}.global_steps",
        reason="The audit requires a span at step 1, and names the step in its errors.",
        until=_UNTIL_UPDATE_CALLBACK,
    ),
    # The agent loop
    Override(
        "verl.experimental.agent_loop.single_turn_agent_loop:SingleTurnAgentLoop.run",
        reason="Forced tokens would be in the loss, and HyRea's reward would not be computed.",
        until="verl lets a recipe name a function that sets a rollout's mask and reward from its token ids.",
    ),
    Override(
        f"{_AGENT_LOOP_MODULE}:AgentLoopOutput.as_dict",
        reason="A response that is cut off in a span would have its reward on a forced token, which REINFORCE++ drops.",
        until="verl puts the reward on the last token of `response_mask`.",
    ),
    Override(
        f"{_AGENT_LOOP_MODULE}:create_continuous_token_builder",
        reason="The builder for Qwen models needs `<|im_end|>`, which DeepSeek-R1-Distill-Qwen does not have.",
        until="verl lets a recipe name the builder's family.",
    ),
    # The reward
    Patch(
        f"{_AGENT_LOOP_MODULE}:AgentLoopWorker._compute_score",
        wrapper="easyr1_ext.upstream.recipe_reward:compute_score",
        reason="The score of a recipe's own reward function would get no latent and brevity terms.",
        until="verl lets a plugin change a rollout's reward after the reward manager has run.",
    ),
    PrivateUse(
        "verl.experimental.reward_loop.reward_manager.dapo:DAPORewardManager.run_single",
        reason="It applies the overlong penalty to HyRea's reward, which bypasses the reward workers.",
        until="verl applies the penalty to a reward that an agent loop has set.",
    ),
    # The actor and the reference
    Override(
        f"{_ENGINE}.forward_step",
        reason="The actor and the reference would read the embedding of `<latent>` in place of the rollout's vector.",
        until=_UNTIL_FORWARD_HOOK,
    ),
    PrivateUse(
        f"{_ENGINE}.module",
        reason="It is the model whose embeddings replay hooks.",
        until=_UNTIL_FORWARD_HOOK,
    ),
    PrivateUse(
        "verl.workers.engine:EngineRegistry.get_engine_cls",
        reason="Our engine is registered under the key that this looks up first. Under another, verl's own would win.",
        until="verl lets a recipe name its engine class.",
    ),
    # The vLLM server
    Override(
        f"{SERVER_MODULE}:vLLMReplica.server_class",
        reason="verl would launch its own server, which returns no latent vectors.",
        until=_UNTIL_REQUEST_HOOKS,
    ),
    Override(
        f"{SERVER_MODULE}:vLLMHttpServer.run_server",
        reason="vLLM's workers would not start recording latents.",
        until=_UNTIL_REQUEST_HOOKS,
    ),
    Override(
        f"{SERVER_MODULE}:vLLMHttpServer.generate",
        reason="Requests would not be tagged for recording, and would come back without their latents.",
        until=_UNTIL_REQUEST_HOOKS,
    ),
    PrivateUse(
        f"{SERVER_MODULE}:vLLMHttpServer.engine",
        reason="It is the vLLM engine whose workers are asked for the latents.",
        until=_UNTIL_REQUEST_HOOKS,
    ),
]
