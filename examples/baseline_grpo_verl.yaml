# The paper's SFT + RL baseline, under upstream verl:
#   python -m verl.trainer.main_ppo --config-dir examples --config-name baseline_grpo_verl

defaults:
  - hyrea_grpo_verl
  - _self_

hyrea:
  latent_weight: 0

actor_rollout_ref:
  model:
    path: saves/baseline_sft

trainer:
  experiment_name: baseline_grpo_verl
  default_local_dir: saves/baseline_grpo_verl
