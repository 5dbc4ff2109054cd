"""What HyRea changes in easyr1, and relies on there."""

from .row import Patch, Row

ROWS: list[Row] = [
    Patch(
        "verl.trainer.config:PPOConfig",
        wrapper="easyr1_ext.easyr1.config:ppo_config",
        reason="Adds the `hyrea:` options, and refuses what cannot work before Ray starts.",
        until="TODO",
    ),
    Patch(
        "verl.trainer.data_loader:create_dataloader",
        wrapper="easyr1_ext.easyr1.data:create_dataloader",
        reason="Holds validation rows out, and leaves out rows that cannot be graded.",
        until="TODO",
    ),
    Patch(
        "verl.workers.rollout.vllm_rollout_spmd:vLLMRollout",
        wrapper="easyr1_ext.easyr1.rollout:rollout_class",
        reason="Returns each response's latent vectors.",
        until="TODO",
    ),
    Patch(
        "verl.workers.actor.dp_actor:DataParallelPPOActor",
        wrapper="easyr1_ext.easyr1.actor:actor_class",
        reason="Replays the latents, and takes forced tokens out of the loss.",
        until="TODO",
    ),
    Patch(
        "verl.workers.reward.function:AutoRewardManager",
        wrapper="easyr1_ext.easyr1.reward:reward_manager_class",
        reason="Reward functions get text, and spans must be counted in tokens.",
        until="TODO",
    ),
    Patch(
        "verl.trainer.ray_trainer:RayPPOTrainer",
        wrapper="easyr1_ext.easyr1.trainer:trainer_class",
        reason="Stops a run whose rollouts and actor disagree, before the update.",
        until="TODO",
    ),
    Patch(
        "verl.protocol:ray.init",
        wrapper="easyr1_ext.cluster:ray_init",
        reason="A node that lacks this package would fail late, and with an error that hides the cause.",
        until="TODO",
    ),
]
