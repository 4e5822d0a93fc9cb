# Every kind of desk task, from one step to five, on a CPU.
env:
  name: desk
  train_tasks: 1300
  eval_tasks: 130
agent:
  max_steps: 7
  max_reply_tokens: 80
teacher:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
student:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
collect:
  target_successes: 260
  samples: 2
train:
  learning_rate: 1e-3
  epochs: 2
compare:
  subsets:
    teacher-few-shot: 65
