# Every kind of desk task, from one step to five, on a CPU. The student learns from the teacher, then from itself.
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
practice:
  methods: [rounds]
  validation_tasks: 78
  attempts: 520
compare:
  arms: [teacher-few-shot, student-few-shot, student-sft, student-tuned]
  subsets:
    teacher-few-shot: 65
