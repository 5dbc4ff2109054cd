# GRPO for a thinking model (Qwen3-8B) under EasyR1, for 8 GPUs:
#   python -m verl.trainer.main config=examples/hyrea_grpo_thinking.yaml

hyrea:
  accuracy_weight: 0.8
  format_weight: 0.1
  latent_weight: 0.1
  target_switches: 16  # a long trace has room for many more than the paper's 4
  brevity_weight: 0.2
  validation_rows: 128

data:
  # Competition problems, since a thinking model solves most of math12k in every rollout.
  train_files: agentica-org/DeepScaleR-Preview-Dataset@train
  val_files: ${data.train_files}  # naming the training data here holds validation rows out of it
  prompt_key: problem
  answer_key: answer
  max_prompt_length: 1024
  max_response_length: 16384
  rollout_batch_size: 128

algorithm:
  adv_estimator: grpo
  disable_kl: true

worker:
  actor:
    global_batch_size: 128
    micro_batch_size_per_device_for_update: 1  # with dynamic batching, as many tokens as one longest row has
    micro_batch_size_per_device_for_experience: 1
    clip_ratio_low: 0.2
    clip_ratio_high: 0.2
    model:
      model_path: saves/hyrea_sft_thinking
      trust_remote_code: false
    optim:
      lr: 1.0e-6
    offload:
      offload_params: true
      offload_optimizer: true
  rollout:
    n: 8
    temperature: 1.0
    tensor_parallel_size: 1
    max_num_batched_tokens: 17408  # at least the prompt's length plus the response's
    val_override_config:  # thinking models repeat themselves when decoded greedily
      n: 1
      temperature: 0.6
      top_p: 0.95

trainer:
  project_name: hyrea
  experiment_name: hyrea_grpo_thinking
  logger: [console, file]
  nnodes: 1
  n_gpus_per_node: 8
  total_epochs: 1
  val_freq: 10
  save_freq: 10
  save_limit: 3
  save_checkpoint_path: saves/hyrea_grpo_thinking
