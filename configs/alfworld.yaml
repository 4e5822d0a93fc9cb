# ALFWorld with an API teacher and one GPU. This recipe has not been run: see README.md beside it.
env:
  name: alfworld
  eval_set: valid_seen  # choose your settings here, and only then score valid_unseen
  processes: 32
agent:
  max_steps: 49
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
  guide: true
train:
  micro_batch_size: 4
  activation_checkpointing: true
  checkpoint_steps: 100
filter:
  invalid: false
  repeated: false
variants:
  action-cloning: {strategy: act, source: guide}
compare:
  concurrency: 32
  arms:
    - teacher-few-shot
    - teacher-few-shot+act
    - teacher-few-shot+react-im
    - student-few-shot
    - student-tuned
    - student-action-cloning
