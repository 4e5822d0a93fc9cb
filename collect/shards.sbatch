#!/usr/bin/env bash
#SBATCH --job-name=reactune-collect
#SBATCH --array=1-4
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Usage: sbatch [options] collect/shards.sbatch CONFIG.yaml RUN_FOLDER [reactune options]
# With VLLM_MODEL set, each shard first serves that model on its own GPUs. VLLM_OPTIONS go to `vllm serve`.
set -euo pipefail

teacher=()
if [ -n "${VLLM_MODEL:-}" ]; then
  port=$((20000 + SLURM_JOB_ID % 10000))  # shards may share a node
  read -ra options <<<"${VLLM_OPTIONS:-}"
  vllm serve "$VLLM_MODEL" --host 127.0.0.1 --port "$port" \
    --tensor-parallel-size "${SLURM_GPUS_ON_NODE:-1}" "${options[@]}" &
  server=$!
  trap 'kill "$server"' EXIT
  until curl --silent --fail "http://127.0.0.1:$port/health" >/dev/null; do
    kill -0 "$server"
    sleep 2
  done
  teacher=(--model "$VLLM_MODEL" --base-url "http://127.0.0.1:$port/v1")
fi

reactune collect "$1" --out "$2" "${teacher[@]}" "${@:3}"
