# The cheap rival, GRPO with a length reward and no spans, under EasyR1:
#   python -m verl.trainer.main config=examples/baseline_grpo_length.yaml

hyrea:
  latent_weight: 0
  brevity_weight: 0.5

data:
  train_files: hiyouga/math12k@train
  # Naming the training data here holds validation rows out of it. Avoid math12k's test split: it is MATH-500.
  val_files: ${data.train_files}
  prompt_key: problem
  answer_key: answer
  max_prompt_length: 1024
  max_response_length: 2048
  rollout_batch_size: 128

algorithm:
  adv_estimator: grpo
  disable_kl: true

worker:
  actor:
    global_batch_size: 128
    micro_batch_size_per_device_for_update: 4
    micro_batch_size_per_device_for_experience: 8
    clip_ratio_low: 0.2
    clip_ratio_high: 0.2
    model:
      model_path: saves/baseline_sft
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
    val_override_config:
      n: 1
      temperature: 0.0

trainer:
  project_name: hyrea
  experiment_name: baseline_grpo_length
  logger: [console, file]
  nnodes: 1
  n_gpus_per_node: 8
  total_epochs: 3
  val_freq: 10
  save_freq: 10
  save_limit: 3
  save_checkpoint_path: saves/baseline_grpo_length
