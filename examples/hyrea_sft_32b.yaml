# The cold start for Qwen2.5-32B on 8 H200s:  llamafactory-cli train examples/hyrea_sft_32b.yaml
# docs/scaling.md calculates the memory that it needs.

model_name_or_path: Qwen/Qwen2.5-32B-Instruct
stage: hyrea
do_train: true
finetuning_type: full

hyrea:
  gather_share: 0.5  # the share of free memory for gathered layers; lower it if the first pass runs out of memory

dataset_dir: examples
dataset: numina_math_cot,metamathqa
default_system: Reason step by step, and put your final answer in \boxed{}.
cutoff_len: 2048
preprocessing_num_workers: 16
dataloader_num_workers: 2

learning_rate: 4.0e-7
lr_scheduler_type: constant_with_warmup
warmup_steps: 100
num_train_epochs: 1  # epochs in each stage
per_device_train_batch_size: 4
bf16: true
ddp_timeout: 36000  # the other ranks wait while the first rank tokenises the data
deepspeed:
  train_batch_size: auto
  train_micro_batch_size_per_gpu: auto
  gradient_accumulation_steps: auto
  gradient_clipping: auto
  zero_allow_untested_optimizer: true
  bf16: {enabled: auto}
  zero_optimization:
    stage: 3
    reduce_bucket_size: auto
    stage3_prefetch_bucket_size: auto
    stage3_param_persistence_threshold: auto
    stage3_gather_16bit_weights_on_model_save: true

output_dir: saves/hyrea_sft_32b
logging_steps: 10
save_steps: 2000
save_total_limit: 1
report_to: none
