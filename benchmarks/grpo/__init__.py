"""What a GRPO step costs, how closely the actor reproduces a rollout, and what the reward teaches."""
