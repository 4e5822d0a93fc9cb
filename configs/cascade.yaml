# A student that has seen ten episodes of each of the desk's 13 kinds, backed by its teacher. See docs/results.md.
env:
  name: desk
  exemplars_by_kind: true
  train_tasks: 1300
  eval_tasks: 208
agent:
  max_steps: 7
  max_reply_tokens: 80
teacher:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
  base_url: http://127.0.0.1:8417/v1  # benchmarks/local_teacher.py
  timeout: 1800
collect:
  target_successes: 130
  temperature: 0
  concurrency: 14
train:
  batch_size: 4
  epochs: 3
compare:
  arms: [student-tuned, cascade]
  concurrency: 14
cascade:
  calibration_share: 0.6
