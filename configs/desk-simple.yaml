# The demo's tasks, with more episodes and every arm. docs/results.md tries other students and servers on it.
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
collect:
  target_successes: 240
  samples: 2
  concurrency: 32
train:
  batch_size: 4
  epochs: 2
compare:
  concurrency: 32
  subsets:
    teacher-few-shot: 32
    student-zero-shot: 32
