# GRPO for Qwen2.5-32B under upstream verl, on 8 H200s:
#   python -m verl.trainer.main_ppo --config-dir examples --config-name hyrea_grpo_verl_32b
# docs/scaling.md calculates the memory that it needs.

defaults:
  - hyrea_grpo_verl
  - _self_

actor_rollout_ref:
  model:
    path: saves/hyrea_sft_32b
  actor:
    fsdp_config:
      param_offload: true
      optimizer_offload: true
  rollout:
    tensor_model_parallel_size: 4
    gpu_memory_utilization: 0.6

trainer:
  experiment_name: hyrea_grpo_verl_32b
  max_actor_ckpt_to_keep: 2
  default_local_dir: saves/hyrea_grpo_verl_32b
