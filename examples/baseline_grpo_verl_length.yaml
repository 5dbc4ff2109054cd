# The cheap rival, GRPO with a length reward and no spans, under upstream verl:
#   python -m verl.trainer.main_ppo --config-dir examples --config-name baseline_grpo_verl_length

defaults:
  - hyrea_grpo_verl
  - _self_

hyrea:
  latent_weight: 0
  brevity_weight: 0.5

actor_rollout_ref:
  model:
    path: saves/baseline_sft

trainer:
  experiment_name: baseline_grpo_verl_length
  default_local_dir: saves/baseline_grpo_verl_length
