#!/usr/bin/env bash
# Usage: scripts/audit_amd.sh [--release] [--tuned] [REGEX]
# Builds what it must in build-all-gpus/, and audits the machine code for an AMD GPU of each kind: see docs/amd.md.
#   --release  takes every target, in build-release/
#   --tuned    leaves out the portable kernels, which take minutes to build
#   REGEX      prints only the kernels whose name or target matches; all are still checked
set -euo pipefail
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"
targets=(ferry_audited_code) files=() preset=all-gpus
[[ ${1-} != --release ]] || { preset=release && shift; }
if [[ ${1-} == --tuned ]]; then
  shift
else
  targets+=(ferry_omp) files+=("$ROOT/build-$preset/lib/libferry_omp.so")
fi
help_or_refuse 1 "$@"

"$ROOT/scripts/setup.sh" test
configure "$preset" "build-$preset"
compile "build-$preset" "${targets[@]}"
mapfile -t -O "${#files[@]}" files <"$ROOT/build-$preset/audited_code.txt"
PYTHONPATH=$ROOT/scripts exec python3 -B -m audit --show="${1-}" "${files[@]}"
