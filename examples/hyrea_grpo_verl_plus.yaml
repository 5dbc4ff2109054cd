# The paper's GRPO, plus our brevity reward, under upstream verl:
#   python -m verl.trainer.main_ppo --config-dir examples --config-name hyrea_grpo_verl_plus

defaults:
  - hyrea_grpo_verl
  - _self_

hyrea:
  brevity_weight: 0.5

actor_rollout_ref:
  model:
    path: saves/hyrea_sft_plus

trainer:
  experiment_name: hyrea_grpo_verl_plus
  default_local_dir: saves/hyrea_grpo_verl_plus
