# All of HotpotQA, and a full fine-tune with FSDP2 on two nodes of eight 80 GB GPUs. See README.md.
env:
  name: wiki
  eval_tasks: null
agent:
  context_tokens: 8192
teacher:
  model: Qwen/Qwen3-235B-A22B-Instruct-2507  # the job gives its URL
student:
  model: Qwen/Qwen3-14B
collect:
  concurrency: 256
train:
  method: full
  epochs: 1
  batch_size: 64
  micro_batch_size: 4
  activation_checkpointing: true
  checkpoint_steps: 500
  report_to: [tensorboard]
compare:
  concurrency: 48
