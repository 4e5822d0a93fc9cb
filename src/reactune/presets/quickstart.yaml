# The whole pipeline in minutes on a laptop's CPU, with no key and no data to download: the travel desk's simpler tasks.
env:
  name: desk
  kinds: [fact, arithmetic, timetable, seat, email, no_tool]
  exemplars_by_kind: teacher  # so small a teacher needs the hint
  train_tasks: 900
  eval_tasks: 72
agent:
  max_steps: 4
  max_reply_tokens: 80
teacher:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
collect:
  target_successes: 132
  samples: 2
  concurrency: 32
train:
  prompt: bare
  swaps: 1
compare:
  arms: [student-few-shot, student-tuned]
  concurrency: 32
