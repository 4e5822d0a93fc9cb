#!/usr/bin/env bash
#SBATCH --job-name=reactune-compare
#SBATCH --time=02:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Usage: sbatch [--array 1-N] train/compare.sbatch RUN_FOLDER [reactune options]
# As an array it runs the shards. As a single job it merges them, does what is left, and writes the report.
set -euo pipefail

exec reactune compare "$@"
