#!/usr/bin/env bash
# Usage: train/submit.sh CONFIG.yaml RUN_FOLDER [reactune options]
# Queues collection, training, comparison and the report, each to start when the one before has succeeded.
# COLLECT, TRAIN, COMPARE and REPORT hold sbatch options for each job. ARMS are the arms that run on the cluster.
set -euo pipefail

here=$(dirname "$0")
run=$2
arms=${ARMS:-student-few-shot,student-zero-shot,student-tuned}
mkdir -p "$run/logs"

job=
submit() {
  read -ra options <<<"$1"
  job=$(sbatch --parsable --output "$run/logs/%x-%j.log" ${job:+--dependency "afterok:$job" --kill-on-invalid-dep yes} \
    "${options[@]}" "${@:2}")
  job=${job%%;*}
  echo "$job $(basename "$2")"
}

submit "${COLLECT:-}" "$here/../collect/shards.sbatch" "$@"
submit "${TRAIN:---gpus-per-node=1}" "$here/train.sbatch" "$run"
submit "${COMPARE:---array=1-4 --gpus-per-node=1}" "$here/compare.sbatch" "$run" --arms "$arms"
submit "${REPORT:-}" "$here/compare.sbatch" "$run" --arms "$arms"
