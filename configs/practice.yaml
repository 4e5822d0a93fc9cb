# Every method of practice side by side, on a CPU. The guide teaches a few tasks, and the student has the rest to try.
#   reactune run configs/practice.yaml --out runs/practice
env:
  name: desk
  train_tasks: 6500
  eval_tasks: 130
agent:
  max_steps: 7
  max_reply_tokens: 80
collect:
  teacher_tasks: 0
  guide: true
  guide_tasks: 104
  concurrency: 32
train:
  micro_batch_size: 4
  batch_size: 4
  epochs: 3
practice:
  methods: [rounds, corrections, dpo, grpo]
  validation_tasks: 104
  rounds: 2
  samples: 2
  learning_rate: 1e-3
  corrected_tasks: 100
grpo:
  steps: 25  # as many episodes as a round has attempts
  learning_rate: 2e-5
compare:
  arms: [student-sft, student-round-1, student-round-2, student-corrections, student-dpo, student-grpo]
  concurrency: 32
