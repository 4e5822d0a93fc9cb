# HotpotQA on two cores. A small live teacher takes the first questions, and the guide the rest.
env:
  name: wiki
  on_miss: open_best
  student_exemplars: one_search
  train_tasks: 1785
  eval_tasks: 300
agent:
  max_steps: 5
  max_reply_tokens: 128
  max_observation_chars: 800
teacher:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
collect:
  teacher_tasks: 160
  concurrency: 24
  guide: true
train:
  batch_size: 4
  learning_rate: 7e-4
  epochs: 1
variants:
  no-tools:
    strategy: standard
compare:
  concurrency: 32
  subsets:
    teacher-few-shot: 20
    student-zero-shot: 50
