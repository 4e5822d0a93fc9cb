# Run it with: reactune run agent.yaml
# Paths are relative to this file.
env:
  tasks: tasks.jsonl
  tools: tools.py
  instructions: instructions.txt
  exemplars: exemplars.jsonl  # worked tasks for the few-shot prompt
  eval_share: 0.25
agent:
  max_steps: 4
  max_reply_tokens: 128  # a model that reasons at length needs thousands
teacher:
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  # For a model behind an OpenAI-compatible API, add its URL, and the variable that holds its key.
  # base_url: http://localhost:8000/v1
  # key_variable: TEACHER_API_KEY
student:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
