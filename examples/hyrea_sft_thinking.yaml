# A cold start for a thinking model, on DeepSeek-R1's traces, for 8 GPUs:
#   llamafactory-cli train examples/hyrea_sft_thinking.yaml

model_name_or_path: Qwen/Qwen3-8B
stage: hyrea
do_train: true
finetuning_type: full

hyrea:
  share_stages: 5  # each stage replaces another 12% of the tokens, however many steps that is
  max_replaced_share: 0.6
  readout_weight: 1

dataset_dir: examples
dataset: openr1_math
# With no `template`, the model's own chat template is used. This system message is saved as its default.
default_system: Reason step by step, and put your final answer in \boxed{}.
cutoff_len: 20480  # these traces were generated with a limit of 16k tokens
preprocessing_num_workers: 16
dataloader_num_workers: 2

learning_rate: 1.0e-5
lr_scheduler_type: constant_with_warmup
warmup_steps: 100
num_train_epochs: 1  # epochs in each stage
per_device_train_batch_size: 2
gradient_accumulation_steps: 2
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

output_dir: saves/hyrea_sft_thinking
logging_steps: 10
save_steps: 500
save_total_limit: 2
report_to: none
