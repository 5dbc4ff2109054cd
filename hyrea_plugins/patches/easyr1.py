"""What HyRea changes in EasyR1, and relies on there."""

from .row import Override, Patch, PrivateUse, Row

_PPO_CONFIG = "verl.trainer.config:PPOConfig"
_ROLLOUT_MODULE = "verl.workers.rollout.vllm_rollout_spmd"
_ACTOR = "verl.workers.actor.dp_actor:DataParallelPPOActor"
_REWARD_MANAGER = "verl.workers.reward.function:AutoRewardManager"
_TRAINER = "verl.trainer.ray_trainer:RayPPOTrainer"

_UNTIL_PLUGIN_OPTIONS = "EasyR1 lets a plugin add a section to the recipe, and check the recipe before Ray starts."
_UNTIL_CUSTOM_ROLLOUT = "EasyR1 lets a recipe name its rollout class, and passes extra outputs on to the actor."
_UNTIL_CUSTOM_ACTOR = "EasyR1 lets a recipe name its actor class."
_UNTIL_TOKEN_REWARDS = "EasyR1 passes the response's token ids to reward functions."
_UNTIL_UPDATE_CALLBACK = "EasyR1's trainer has a callback that sees the batch and the step before each update."

ROWS: list[Row] = [
    # The recipe
    Patch(
        _PPO_CONFIG,
        wrapper="easyr1_ext.easyr1.config:config_class",
        reason="EasyR1 refuses a recipe that has a `hyrea:` section.",
        until=_UNTIL_PLUGIN_OPTIONS,
    ),
    Override(
        f"{_PPO_CONFIG}.post_init",
        reason="No job would be attached to the config, and no conflict in the recipe would be refused.",
        until=_UNTIL_PLUGIN_OPTIONS,
    ),
    Patch(
        "omegaconf:OmegaConf.merge",
        wrapper="easyr1_ext.easyr1.merging:merge",
        reason="If `PPOConfig` moved, a HyRea recipe would stop with an error that blames its `hyrea:` section.",
        until=_UNTIL_PLUGIN_OPTIONS,
    ),
    PrivateUse(
        "verl.trainer.config:TrainerConfig.post_init",
        reason="It gives the checkpoint folder its default, which is needed to check and write the run record.",
        until=_UNTIL_PLUGIN_OPTIONS,
    ),
    PrivateUse(
        "verl.utils.logger.logger:FileLogger",
        reason="It empties its files at each launch, so an earlier launch's are moved aside by the names it uses.",
        until="EasyR1's file logger appends when a run resumes.",
    ),
    Patch(
        "verl.protocol:ray.init",
        wrapper="easyr1_ext.cluster:ray_init",
        reason="A node that lacks this package would fail late, and with an error that hides the cause.",
        until="EasyR1 calls a plugin between starting Ray and creating its first actor.",
    ),
    # The data
    Patch(
        "verl.trainer.data_loader:create_dataloader",
        wrapper="easyr1_ext.easyr1.data:create_dataloader",
        reason="Validation questions would be trained on, and so would rows that cannot be graded.",
        until="EasyR1 lets a recipe name its dataset class.",
    ),
    # The rollout
    Patch(
        f"{_ROLLOUT_MODULE}:vLLMRollout",
        wrapper="easyr1_ext.easyr1.rollout:rollout_class",
        reason="The rollout would return no latent vectors and no log-probabilities.",
        until=_UNTIL_CUSTOM_ROLLOUT,
    ),
    Override(
        f"{_ROLLOUT_MODULE}:vLLMRollout.generate_sequences",
        reason="The latents and log-probabilities would not join the batch, and its mask could miss a stop token.",
        until=_UNTIL_CUSTOM_ROLLOUT,
    ),
    Override(
        f"{_ROLLOUT_MODULE}:vLLMRollout.inference_engine",
        reason="Requests would not be recorded, and all prompts would be sampled with one seed.",
        until=_UNTIL_CUSTOM_ROLLOUT,
    ),
    Override(
        f"{_ROLLOUT_MODULE}:LLM",
        reason="vLLM would report log-probabilities before the temperature, and the actor's are after it.",
        until="EasyR1 lets a recipe pass `logprobs_mode` to vLLM.",
    ),
    # The actor and the reference
    Patch(
        _ACTOR,
        wrapper="easyr1_ext.easyr1.actor:actor_class",
        reason="The actor would not replay the latents, and forced tokens would be in the loss.",
        until=_UNTIL_CUSTOM_ACTOR,
    ),
    Override(
        f"{_ACTOR}._forward_micro_batch",
        reason="The actor and the reference would read the embedding of `<latent>` in place of the rollout's vector.",
        until=_UNTIL_CUSTOM_ACTOR,
    ),
    Override(
        f"{_ACTOR}.update_policy",
        reason="Forced tokens would be in the loss, with no error.",
        until="EasyR1 has a loss mask apart from `response_mask`, which a rollout can set.",
    ),
    PrivateUse(
        f"{_ACTOR}.actor_module",
        reason="Its config tells a HyRea model from an ordinary one, and replay hooks its embeddings.",
        until=_UNTIL_CUSTOM_ACTOR,
    ),
    # The reward
    Patch(
        _REWARD_MANAGER,
        wrapper="easyr1_ext.easyr1.reward:reward_manager_class",
        reason="Reward functions get text, and spans must be counted in token ids.",
        until=_UNTIL_TOKEN_REWARDS,
    ),
    Override(
        f"{_REWARD_MANAGER}.compute_reward",
        reason="HyRea's reward would not be computed.",
        until=_UNTIL_TOKEN_REWARDS,
    ),
    # The audit
    Patch(
        _TRAINER,
        wrapper="easyr1_ext.easyr1.trainer:trainer_class",
        reason="A run whose rollouts and actor disagree would train on.",
        until=_UNTIL_UPDATE_CALLBACK,
    ),
    Override(
        f"{_TRAINER}.init_workers",
        reason="The audit would not be installed, with no error.",
        until=_UNTIL_UPDATE_CALLBACK,
    ),
    Override(
        "verl.workers.fsdp_workers:FSDPWorker.update_actor",
        reason="The audit replaces it on the trainer's worker group, which takes its methods from this class.",
        until=_UNTIL_UPDATE_CALLBACK,
    ),
    PrivateUse(
        f"{_TRAINER}.actor_rollout_ref_wg",
        reason="It is the worker group whose updates are audited.",
        until=_UNTIL_UPDATE_CALLBACK,
    ),
    PrivateUse(
        f"{_TRAINER}.global_step",
        reason="The audit requires a span at step 1, and names the step in its errors.",
        until=_UNTIL_UPDATE_CALLBACK,
    ),
]
