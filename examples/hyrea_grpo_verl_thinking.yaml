# GRPO for a thinking model (Qwen3-8B) under upstream verl, for 8 GPUs:
#   python -m verl.trainer.main_ppo --config-dir examples --config-name hyrea_grpo_verl_thinking

defaults:
  - hyrea_grpo_verl
  - _self_

hyrea:
  target_switches: 16  # a long trace has room for many more than the paper's 4
  brevity_weight: 0.2
  validation_rows: 128

data:
  # Competition problems, since a thinking model solves most of math12k in every rollout.
  train_files: agentica-org/DeepScaleR-Preview-Dataset@train
  max_response_length: 16384

actor_rollout_ref:
  model:
    path: saves/hyrea_sft_thinking
  actor:
    ppo_max_token_len_per_gpu: 17408  # at least the prompt's length plus the response's
    entropy_from_logits_with_chunking: true  # so that a long row's logits are not copied whole
  rollout:
    max_model_len: 17408
    val_kwargs:  # thinking models repeat themselves when decoded greedily
      do_sample: true
      temperature: 0.6
      top_p: 0.95

trainer:
  experiment_name: hyrea_grpo_verl_thinking
  total_epochs: 1
  default_local_dir: saves/hyrea_grpo_verl_thinking
