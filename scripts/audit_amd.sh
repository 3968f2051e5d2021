#!/usr/bin/env bash
# Usage: scripts/audit_amd.sh [--tuned] [REGEX]
# Builds what it must in build-all-gpus/, and audits the machine code for gfx90a, gfx942 and gfx950: see docs/amd.md.
#   --tuned  leaves out the portable kernels, which take minutes to build
#   REGEX    prints only the kernels whose name or target matches; all are still checked
set -euo pipefail
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"
targets=(ferry_audited_code) files=()
if [[ ${1-} == --tuned ]]; then
  shift
else
  targets+=(ferry_omp) files+=("$ROOT/build-all-gpus/lib/libferry_omp.so")
fi
help_or_refuse 1 "$@"

"$ROOT/scripts/setup.sh" test
configure all-gpus build-all-gpus
compile build-all-gpus "${targets[@]}"
mapfile -t -O "${#files[@]}" files <"$ROOT/build-all-gpus/audited_code.txt"
PYTHONPATH=$ROOT/scripts exec python3 -B -m audit --show="${1-}" "${files[@]}"
