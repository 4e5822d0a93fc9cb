# WorkBench: an office agent, learnt from GPT-4's logs. Paths are relative to this file.
env:
  tasks: tasks.jsonl  # its `split` keeps the test tasks, and their logs, out of training
  logs: gpt-4.jsonl
  tools: tools.py
  files: [sandbox]
  instructions: instructions.txt
score:
  method: function
  function: score.py
agent:
  strategy: act  # the logs hold no thoughts
  max_steps: 20  # GPT-4's limit
  max_reply_tokens: 256
student:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
train:
  learning_rate: 1e-3
  epochs: 3
  reply_weight: 0.1  # only the calls are scored
compare:
  arms: [student-tuned, student-few-shot]
