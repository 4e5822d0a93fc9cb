# A student from a log alone: GPT-4o's airline conversations of tau-bench (Yao et al., 2024). No tool runs.
# reactune run configs/airline.yaml --set env.logs=tau_airline_gpt4o.json.gz
agent:
  max_steps: 30
student:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  instructions: airline.txt  # in place of the logged policy, which would be a third of the training tokens
train:
  learning_rate: 1e-3
  epochs: 3
  reply_weight: 0.1  # most trained tokens are words to the customer
  batch_size: 1
  max_tokens: 5120
