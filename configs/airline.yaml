# A student from a log alone: GPT-4o's airline conversations of tau-bench (Yao et al., 2024). No tool runs.
# reactune run configs/airline.yaml --set env.logs=tau_airline_gpt4o.json.gz
agent:
  max_steps: 30
  max_observation_chars: 8000
student:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
train:
  learning_rate: 1e-3
  epochs: 3
  batch_size: 2
  micro_batch_size: 2
  max_tokens: 6144
