# docs/walkthrough.md goes through this agent. Paths are relative to this file.
env:
  tasks: questions.csv
  columns: {id: Ticket, question: Message, answer: Answer, kind: Topic, required: Must call, forbidden: Must not call}
  tools: tools.py
  files: [shop.sql]  # what the tools need, so that the run folder can be moved
  instructions: instructions.txt
  exemplars: exemplars.jsonl
  eval_share: 0.25
agent:
  max_steps: 4
  max_reply_tokens: 64  # a model that reasons at length needs thousands
teacher:
  model: teacher
  base_url: http://localhost:8080/v1
  # For a hosted model, give its prices per million tokens, and the most to spend.
  # input_price: 2.5
  # output_price: 10
  # budget: 5
student:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
collect:
  concurrency: 4
