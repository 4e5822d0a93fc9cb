# Every kind of desk task, from one step to five, on a CPU. The student learns from the teacher, then from itself.
env:
  name: desk
  exemplars_by_kind: true  # shown all kinds at once, this teacher mixes up the long ones
  train_tasks: 6500
  eval_tasks: 130
agent:
  max_steps: 7
  max_reply_tokens: 80
teacher:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
collect:
  target_successes: 156
  samples: 2
  concurrency: 32
train:
  batch_size: 4
  epochs: 3
practice:
  methods: [rounds]
  validation_tasks: 78
  samples: 2
  learning_rate: 1e-3
compare:
  arms: [teacher-few-shot, student-few-shot, student-sft, student-tuned]
  concurrency: 32
