#!/usr/bin/env bash
# Usage: mlx.sh RUN_FOLDER [mlx_lm.server options]
set -euo pipefail

weights=$(reactune export "$1" --to merged)
weights=$(cd "$weights" && pwd)
cd "$weights/.."
rm -rf mlx
mlx_lm.convert --hf-path "$weights" --mlx-path mlx/student --quantize --q-bits 8
# The server takes a request's model name for a path, and would download any that is not one.
cd mlx
export HF_HUB_OFFLINE=1
exec mlx_lm.server --model student --host 127.0.0.1 --port "${PORT:-8081}" --allowed-origins none "${@:2}"
