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
  strategy: act  # few logged steps have a thought
  max_steps: 20  # GPT-4's limit
  max_reply_tokens: 256
  max_observation_chars: 650
filter:
  cut: false  # a turn is still left out if it uses an id that was cut
student:
  model: ibm-granite/granite-4.0-350m
train:
  swaps: 4
  batch_size: 2
  reply_weight: 0  # only the calls are scored
compare:
  arms: [student-tuned, student-few-shot]
