# A student from a log alone: GPT-4o's airline conversations of tau-bench (Yao et al., 2024). No tool runs.
env: {logs: tau_airline_gpt4o.json.gz}
