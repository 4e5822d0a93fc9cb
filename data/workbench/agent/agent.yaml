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
  max_observation_chars: 650
filter:
  cut: false  # a turn is still left out if it uses an id that was cut
student:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  format: compact
train:
  prompt: bare
  swaps: 3
  epochs: 1
  learning_rate: 1e-3
  reply_weight: 0.1  # only the calls are scored
compare:
  arms: [student-tuned, student-few-shot]
