# FEVER on two cores. The student learns from the guide.
env:
  name: fever
  on_miss: open_best
  eval_set: paper
  train_tasks: 750
  eval_tasks: 200
agent:
  max_steps: 5
  max_reply_tokens: 96
  max_observation_chars: 800
collect:
  teacher_tasks: 0
  guide: true
filter:
  balance: 1
train:
  learning_rate: 7e-4
  epochs: 1
compare:
  concurrency: 32
  arms: [student-few-shot, student-tuned]
