#!/usr/bin/env bash
# Usage: scripts/demo.sh
# Sets up, generates from a small checkpoint on the best device, and then builds all libraries and programs in build/.
# It builds for this node's GPUs, or for those in FERRY_GPU_ARCHS.
set -euo pipefail
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"
help_or_refuse 0 "$@"

"$ROOT/scripts/setup.sh" build
options=("-DFERRY_GPU_ARCHS=$(gpu_archs)")
if [[ $(node_archs 2>/dev/null) == *gfx* ]]; then
  say "Debian's OpenMP runtime finds no MI300 or Radeon on ROCm 6.4 or later, so one that does comes first."
  runtime=$(build_runtime)
  options+=("-DFERRY_LIBOMPTARGET=$runtime/lib/libomptarget.so")
fi
configure default build "${options[@]}"
if [[ $(node_archs 2>/dev/null) || -x $ROOT/build/bin/ferry-run ]]; then
  first=build
else
  say "This node has no GPU, and code for one takes most of the time. So a build for the host comes first."
  first=build-first
  configure first "$first"
fi
compile "$first" ferry-run

model=$ROOT/tests/data/glm-dsa
generate() {
  "$ROOT/$first/bin/ferry-run" --model "$model" --tokens-file "$model/tokens.txt" --max-new 16 --ignore-eos \
    --latent-norm-eps 1e-6 "$@"
}

echo
echo "A tiny GLM-5 with random weights, in f32, against the logits and ids that transformers computed:"
{ ids=$(generate --dtype f32 --compare-logits "$model/logits.npy" 2>&3); } 3>&1
echo "ids: $ids"
[[ $ids == "$(<"$model/greedy.txt")" ]] || die "transformers' ids are $(<"$model/greedy.txt")"
echo "These are transformers' ids."

echo
echo "The same in bf16, which tuned kernels take. A model this small then chooses other keys, experts and ids:"
{ ids=$(generate --dtype bf16 2>&3); } 3>&1
echo "ids: $ids"

say ""
say "Building the rest of the libraries and programs, in build/."
compile build
rm -rf "$ROOT/build-first"
say "They are in build/bin and build/lib."
