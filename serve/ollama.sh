#!/usr/bin/env bash
# Usage: ollama.sh RUN_FOLDER
set -euo pipefail

modelfile=$(reactune export "$1" --to ollama --quantize q8_0)
ollama create student --file "$modelfile"
