# FEVER with an API teacher and one GPU. This recipe has not been run: see README.md beside it.
env:
  name: fever
  eval_set: paper
  train_tasks: 6000
agent:
  max_steps: 5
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
  mix: [cot]
compare:
  concurrency: 32
  arms:
    - teacher-few-shot
    - teacher-few-shot+standard
    - teacher-few-shot+cot
    - teacher-few-shot+cot-sc
    - teacher-few-shot+act
    - teacher-few-shot+cot-sc-then-react
    - teacher-few-shot+react-then-cot-sc
    - student-few-shot
    - student-tuned
    - student-tuned+cot-sc-then-react
