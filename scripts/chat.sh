#!/usr/bin/env bash
# Usage: scripts/chat.sh [ARGUMENT...]
# Sets up, builds ferry::vulkan with g++ in build-vulkan/, and runs ferry-chat with the arguments. The GPU needs only its
# Vulkan driver. The model is SmolLM2-135M-Instruct, unless --model names another.
set -euo pipefail
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"
[[ ${1-} != -h && ${1-} != --help ]] || help_or_refuse 0 "$1"

"$ROOT/scripts/setup.sh" vulkan </dev/null
configure vulkan build-vulkan
compile build-vulkan ferry_vulkan </dev/null

export PYTHONPATH=$ROOT/lib/python FERRY_LIBRARY=$ROOT/build-vulkan/lib/libferry_vulkan.so
python=("$ROOT/.deps/chat/bin/python" -P)
if [[ " $*" != *" --device"* ]]; then
  device=$("${python[@]}" -c 'import ferry; print(ferry.Context().info.name)')
  [[ $device != host ]] || device="the host, as no Vulkan GPU is usable. --device vulkan takes one in software, or says why not"
  say "Running on $device."
fi
exec "${python[@]}" -m ferry --model HuggingFaceTB/SmolLM2-135M-Instruct "$@"
