# MultiWOZ on two cores. The student learns from the guide.
env:
  name: multiwoz
  train_tasks: 1200
  eval_tasks: 200
agent:
  max_steps: 6
  max_reply_tokens: 96
  max_observation_chars: 2000
collect:
  teacher_tasks: 0
  guide: true
filter:
  balance: false
train:
  batch_size: 4
  epochs: 1
compare:
  concurrency: 32
  arms: [student-few-shot, student-tuned]
