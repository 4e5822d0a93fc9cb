# Small talk mixed into the travel desk's training, beside a student that never saw any.
env:
  name: desk
  kinds: [fact, arithmetic, timetable, seat, email]
  train_tasks: 240
  eval_tasks: 100
agent:
  max_steps: 4
  max_reply_tokens: 80
collect:
  teacher_tasks: 0
  guide: true
chat:
  share: 0.2
  eval_tasks: 200
variants:
  no-chat:
    chat_share: 0
train:
  batch_size: 4
  epochs: 2
compare:
  concurrency: 32
  arms: [student-tuned, student-no-chat]
