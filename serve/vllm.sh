#!/usr/bin/env bash
# Usage: vllm.sh RUN_FOLDER [vllm options]
set -euo pipefail

# Merged weights have no limit on the adapter's rank, and no second name under which the base model answers.
weights=$(reactune export "$1" --to merged)
exec vllm serve "$weights" --served-model-name student --generation-config vllm \
  --host 127.0.0.1 --port "${PORT:-8081}" "${@:2}"
