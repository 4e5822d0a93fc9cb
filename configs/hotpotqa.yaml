# HotpotQA with an API teacher and one GPU. This recipe has not been run: see README.md beside it.
env:
  name: wiki
  on_miss: suggest  # as in the ReAct paper
  train_tasks: 6000
  eval_tasks: 1000
agent:
  max_steps: 7
  max_reply_tokens: 512
  context_tokens: 8192
teacher:
  # Open weights under Apache 2.0, so its output may be trained on. It has no hidden reasoning to pay for.
  model: Qwen/Qwen3-235B-A22B-Instruct-2507
  base_url: http://localhost:8000/v1  # your server or provider; if it needs a key, add key_variable
student:
  # Trained for tool use, and of an architecture that the local engine batches.
  model: Qwen/Qwen3-4B-Instruct-2507
collect:
  target_successes: 3000
  samples: 3
  concurrency: 32
train:
  micro_batch_size: 4
  activation_checkpointing: true
  checkpoint_steps: 100
variants:
  no-tools:
    strategy: standard
compare:
  concurrency: 32
