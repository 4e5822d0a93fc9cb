# WebShop with an API teacher and one GPU. This recipe has not been run: see README.md beside it.
env:
  name: webshop  # the download has 1,000 products; for all, put the whole files in env.folder
  train_tasks: 6000
agent:
  max_steps: 14
  context_tokens: 8192
teacher:
  model: Qwen/Qwen3-235B-A22B-Instruct-2507
  base_url: http://localhost:8000/v1  # your server or provider; if it needs a key, add key_variable
student:
  model: Qwen/Qwen3-4B-Instruct-2507
collect:
  target_successes: 3000
  samples: 3
  concurrency: 32
  guide: true
train:
  micro_batch_size: 4
  activation_checkpointing: true
  checkpoint_steps: 100
practice:
  methods: [grpo]  # imitation and then reinforcement, as in the IL+RL baseline
variants:
  action-cloning: {strategy: act, source: guide}
compare:
  concurrency: 32
  arms:
    - teacher-few-shot
    - teacher-few-shot+act
    - student-few-shot
    - student-sft
    - student-grpo
    - student-tuned
    - student-action-cloning
