"""What HyRea changes in verl, and relies on there."""

from .row import Patch, Row

ROWS: list[Row] = [
    Patch(
        "verl.protocol:ray.init",
        wrapper="easyr1_ext.cluster:ray_init",
        reason="A node that lacks this package would fail late, and with an error that hides the cause.",
        until="TODO",
    ),
    Patch(
        "verl.utils.config:validate_config",
        wrapper="easyr1_ext.upstream.config:validate_config",
        reason="Refuses what cannot work before Ray starts.",
        until="TODO",
    ),
    Patch(
        "verl.utils.fsdp_utils:get_init_weight_context_manager",
        wrapper="easyr1_ext.upstream.loading:init_weight_context",
        reason="Next to LLaMA-Factory, verl cannot load untied embeddings on more than one rank.",
        until="TODO",
    ),
    Patch(
        "verl.trainer.ppo.v1.trainer_base:PPOTrainer._init_dataloader",
        wrapper="easyr1_ext.upstream.trainer:init_dataloader",
        reason="Holds validation rows out, leaves out rows that cannot be graded, and keeps an earlier launch's log.",
        until="TODO",
    ),
    Patch(
        "verl.trainer.ppo.v1.trainer_base:PPOTrainer._compute_old_log_prob",
        wrapper="easyr1_ext.upstream.trainer:compute_old_log_prob",
        reason="verl trains on after a rollout has failed, or when rollouts and actor disagree, and logs no reward parts.",
        until="TODO",
    ),
]
