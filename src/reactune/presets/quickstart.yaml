# The whole pipeline on a laptop's CPU, with no key and no data to download: the travel desk's simpler tasks.
env:
  name: desk
  kinds: [fact, arithmetic, timetable, seat, email, no_tool]
  train_tasks: 900
  eval_tasks: 96
agent:
  max_steps: 4
  max_reply_tokens: 80
teacher:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
student:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
collect:
  target_successes: 240
  samples: 2
  concurrency: 32
train:
  micro_batch_size: 4
  learning_rate: 1e-3
  epochs: 2
compare:
  concurrency: 32
  subsets:
    teacher-few-shot: 32
    student-zero-shot: 32
