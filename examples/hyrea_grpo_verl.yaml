# The paper's GRPO under upstream verl, for 8 GPUs:
#   python -m verl.trainer.main_ppo --config-dir examples --config-name hyrea_grpo_verl

defaults:
  - ppo_trainer
  - _self_

hyrea:
  accuracy_weight: 0.8
  format_weight: 0.1
  latent_weight: 0.1
  target_switches: 4
  brevity_weight: 0
  validation_rows: 256

data:
  train_files: hiyouga/math12k@train
  # Naming the training data here holds validation rows out of it. Avoid math12k's test split: it is MATH-500.
  val_files: ${data.train_files}
  prompt_key: problem
  answer_key: answer
  max_prompt_length: 1024
  max_response_length: 2048
  filter_overlong_prompts: true
  train_batch_size: 128
  seed: 1

algorithm:
  adv_estimator: grpo

actor_rollout_ref:
  model:
    path: saves/hyrea_sft
    external_lib: easyr1_ext.upstream.register
  actor:
    ppo_mini_batch_size: 128
    use_dynamic_bsz: true
    ppo_max_token_len_per_gpu: 12288
    use_kl_loss: false
    clip_ratio_low: 0.2
    clip_ratio_high: 0.2
    optim:
      lr: 1.0e-6
  rollout:
    name: vllm
    n: 8
    temperature: 1.0
    tensor_model_parallel_size: 1
    agent:
      default_agent_loop: hyrea

reward:
  num_workers: 0  # the agent loop computes the rewards itself

trainer:
  project_name: hyrea
  experiment_name: hyrea_grpo_verl
  logger: [console]
  nnodes: 1
  n_gpus_per_node: 8
  total_epochs: 3
  test_freq: 10
  save_freq: 10
  max_actor_ckpt_to_keep: 3
  default_local_dir: saves/hyrea_grpo_verl
