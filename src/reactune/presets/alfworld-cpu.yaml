# ALFWorld on two cores, scored on the unseen rooms. The student learns from the guide.
# Try other settings on the seen rooms: --set env.eval_set=valid_seen --set env.eval_tasks=140
env:
  name: alfworld
  compact_room: true
  train_tasks: 480
  eval_set: valid_unseen
  eval_tasks: 134
  processes: 24
agent:
  max_steps: 49
  max_reply_tokens: 128
  max_observation_chars: 2000
collect:
  teacher_tasks: 0
  guide: true
filter:
  # A refused command stays in the context, and out of the loss. A place may look the same at a second visit.
  invalid: false
  repeated: false
  balance: false
train:
  epochs: 1
compare:
  concurrency: 24
  arms: [student-few-shot, student-tuned]
  subsets:
    student-few-shot: 20
