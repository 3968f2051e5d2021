#!/usr/bin/env bash
# Usage: scripts/test.sh [PRESET]
# Sets up, then builds and runs all tests, or those of one preset:
#   host      g++, host only
#   standin   clang, on the x86-64 stand-in device, under ASan and UBSan
#   all-gpus  clang, for a GPU of each kind: that it all compiles, what it says where the GPU is not there, its
#             packages, and the audit of AMD's machine code
#   nvcc      that the H100's tuned kernels compile
#   release   only when named: all-gpus for every tuned GPU that LLVM 19 serves, host with every target in the emulator,
#             and nvcc for the A100
# Each builds in build-PRESET/. Tests that need data from outside the repository look in FERRY_TEST_DATA.
set -euo pipefail
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"
help_or_refuse 1 "$@"

presets=(host standin all-gpus nvcc)
if (($#)); then
  contains "$1" "${presets[@]}" release || die "the preset is \"$1\"; expected one of ${presets[*]} release"
  presets=("$1")
  [[ $1 != release ]] || presets=(release-host release release-nvcc)
elif [[ $(uname -m) != x86_64 ]]; then
  say "Skipping standin, which needs an x86-64 host."
  presets=(host all-gpus nvcc)
fi

"$ROOT/scripts/setup.sh" test

# Linking the device code of every GPU takes one core for minutes, so it starts now. What it says comes with its preset.
if (($# == 0)); then
  configure all-gpus build-all-gpus
  set -m
  cmake --build "$ROOT/build-all-gpus" --parallel $((($(nproc) + 1) / 2)) --target ferry_linked_kernels &>/dev/null </dev/null &
  set +m
  trap 'kill -- "-$!" 2>/dev/null || true' EXIT
fi

# CTest calls a program passed if any of its cases ran, so those that did not are counted here.
count_skips() {
  awk '/^[0-9]+\/[0-9]+ Test: / { name = $3 } /SKIPPED:|^skipped / { ++skips[name] }
       END { for (name in skips) print "  " name ": " skips[name] " skipped" }' "$1" | sort
  echo "The reasons for any skips are in ${1#"$ROOT/"}."
}

for preset in "${presets[@]}"; do
  say "== $preset"
  if [[ $preset == *nvcc ]]; then
    configure "$preset" "build-$preset"
    compile "build-$preset" ferry_hip_objects
    continue
  fi
  [[ $preset != all-gpus ]] || wait
  build "$preset" "build-$preset"
  ctest --test-dir "$ROOT/build-$preset" --parallel "$(nproc)" --output-on-failure --no-tests=error
  count_skips "$ROOT/build-$preset/Testing/Temporary/LastTest.log"
  [[ $preset != all-gpus ]] || "$ROOT/scripts/audit_amd.sh"
  [[ $preset != release ]] || "$ROOT/scripts/audit_amd.sh" --release
done
