#!/usr/bin/env bash
#SBATCH --job-name=node-check
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=5
# Usage: sbatch --nodes=64 --gpus-per-node=4 slurm.sh FERRY_BENCH FERRY_NODE_REPORT [FERRY_BENCH'S ARGUMENT...]
# Measures every GPU of every node into node-check-JOB/, and fails if the report names one.
set -euo pipefail
bench=${1:?give the path of ferry-bench} report=${2:?give the path of ferry-node-report}
shift 2
(($#)) || set -- --device gpus

results=node-check-$SLURM_JOB_ID
mkdir -p "$results"
# A node that fails must not stop the others. What it leaves behind tells the report.
status=0
srun --kill-on-bad-exit=0 --wait=0 --cpu-bind=none --output="$results/%N.json" --error="$results/%N.log" \
  "$bench" --node --benchmark_format=json "$@" || status=$?
python3 "$report" "$results" --roofline "$results/roofline.svg"
exit $status
