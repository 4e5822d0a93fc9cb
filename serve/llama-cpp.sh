#!/usr/bin/env bash
# Usage: llama-cpp.sh RUN_FOLDER [llama-server options]
set -euo pipefail

weights=$(reactune export "$1" --to gguf --quantize q8_0)
# --jinja applies the chat template in the file, and not a built-in one that looks like it.
exec llama-server --model "$weights" --alias student --jinja --host 127.0.0.1 --port "${PORT:-8081}" \
  --parallel 4 --ctx-size 16384 "${@:2}"
