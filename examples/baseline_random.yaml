# The cold start with steps chosen at random, as in the paper's Table 2:
#   llamafactory-cli train examples/baseline_random.yaml

model_name_or_path: Qwen/Qwen2.5-7B-Instruct
stage: hyrea
do_train: true
finetuning_type: full

hyrea:
  selection: random

dataset_dir: examples
dataset: numina_math_cot,metamathqa
# With no `template`, LLaMA-Factory uses the model's chat template. This system message is saved as its default.
default_system: Reason step by step, and put your final answer in \boxed{}.
cutoff_len: 2048
preprocessing_num_workers: 16
dataloader_num_workers: 2

learning_rate: 4.0e-7
lr_scheduler_type: constant_with_warmup
warmup_steps: 100
num_train_epochs: 1  # epochs in each stage
per_device_train_batch_size: 4
gradient_accumulation_steps: 1
bf16: true
disable_gradient_checkpointing: false
ddp_timeout: 36000  # the other ranks wait while the first rank tokenises the data
deepspeed:
  train_batch_size: auto
  train_micro_batch_size_per_gpu: auto
  gradient_accumulation_steps: auto
  gradient_clipping: auto
  zero_allow_untested_optimizer: true
  bf16:
    enabled: auto
  zero_optimization:
    stage: 2
    contiguous_gradients: true
    overlap_comm: false

output_dir: saves/baseline_random
logging_steps: 10
save_steps: 2000
save_total_limit: 2
report_to: none
