# HotpotQA on one node of eight 80 GB GPUs, which first serve the teacher and then train with DDP. See README.md.
env:
  name: wiki
  train_tasks: 20000
  eval_tasks: 2000
agent:
  context_tokens: 8192
teacher:
  model: Qwen/Qwen3-235B-A22B-Instruct-2507  # the job gives its URL
student:
  model: Qwen/Qwen3-8B
collect:
  samples: 2
  concurrency: 256
train:
  epochs: 2
  batch_size: 32
  micro_batch_size: 4
  activation_checkpointing: true
  checkpoint_steps: 200
  report_to: [tensorboard]
compare:
  concurrency: 64
