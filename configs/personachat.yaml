# HotpotQA and small talk with an API teacher and one GPU. This recipe has not been run: see README.md beside it.
env:
  name: wiki
  train_tasks: 6000
agent:
  max_steps: 7
  context_tokens: 8192
teacher:
  model: Qwen/Qwen3-235B-A22B-Instruct-2507
  base_url: http://localhost:8000/v1  # your server or provider; if it needs a key, add key_variable
student:
  model: Qwen/Qwen3-4B-Instruct-2507
collect:
  target_successes: 3000
  samples: 3
  concurrency: 32
train:
  micro_batch_size: 4
  activation_checkpointing: true
  checkpoint_steps: 100
chat:
  share: 0.2
  eval_tasks: 1000
variants:
  no-chat: {chat_share: 0}
compare:
  concurrency: 32
