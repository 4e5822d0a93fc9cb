# The ReAct paper's question-answering methods, prompted, with no training. For FEVER, add --set env.name=fever.
#   reactune collect configs/methods.yaml --out runs/methods && reactune compare runs/methods
env:
  name: wiki
  on_miss: open_best
  train_tasks: 3
  eval_tasks: 32
agent:
  max_steps: 5
  max_reply_tokens: 96
  max_observation_chars: 800
teacher:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
collect:
  teacher_tasks: 0
compare:
  concurrency: 48
  # The report works out both back-offs from the react and cot-sc arms.
  arms:
    - teacher-few-shot+standard
    - teacher-few-shot+cot
    - teacher-few-shot+cot-sc
    - teacher-few-shot+act
    - teacher-few-shot+react
    - teacher-few-shot+react-im
