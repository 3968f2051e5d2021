# shellcheck shell=bash
# What the project's scripts share. Messages go to standard error.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
readonly ROOT
# shellcheck source=scripts/llvm/pins.sh
source "$ROOT/scripts/llvm/pins.sh"
pin_llvm 19 # which setup.sh installs
# shellcheck source=scripts/llvm/gpus.sh
source "$ROOT/scripts/llvm/gpus.sh"

say() { printf '%s\n' "$*" >&2; }
die() {
  say "${0##*/}: $*"
  exit 1
}

# help_or_refuse MOST_ARGUMENTS "$@": answers --help with the comment at the top of the script.
help_or_refuse() {
  if [[ ${2-} == -h || ${2-} == --help ]]; then
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
    exit 0
  fi
  if (($# - 1 > $1)) || [[ ${2-} == -* ]]; then die "unexpected arguments: ${*:2}; see $0 --help"; fi
}

# node_archs: this node's supported GPUs, a line for each architecture.
node_archs() {
  local arch
  for arch in $({ amd_archs "" && nvidia_archs; } | sort -u); do
    if contains "$arch" "${KNOWN_ARCHS[@]}"; then
      echo "$arch"
    else
      say "Leaving out this node's $arch, for which LLVM $LLVM_MAJOR has no OpenMP runtime."
    fi
  done
}

# gpu_archs: FERRY_GPU_ARCHS, or else this node's, or else one of each vendor's; as a CMake list.
gpu_archs() {
  local archs=${FERRY_GPU_ARCHS:-$(node_archs | paste -sd,)}
  tr ', ' ';' <<<"${archs:-sm_90,gfx942}"
}

# build_runtime: builds Ferry's own libomptarget for the installed LLVM, once, and prints its prefix.
build_runtime() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/ferry/runtime
  "$ROOT/scripts/setup.sh" bundle >&2 &&
    "$ROOT/scripts/build_llvm.sh" --llvm "$LLVM_MAJOR" --runtimes-only --arch host --source apt --prefix "$prefix" >&2 &&
    echo "$prefix"
}

# configure PRESET FOLDER [CMAKE_OPTION...]: quietly.
configure() {
  local log
  log=$(cmake -S "$ROOT" --preset "$1" "${@:3}" 2>&1) || die "configuring $2/ failed:"$'\n'"$log"
  grep -F -- '-- Ferry:' <<<"$log" >&2 || true
}

# compile FOLDER [TARGET...]
compile() {
  cmake --build "$ROOT/$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" ${2+--target "${@:2}"} >&2
}

# build PRESET FOLDER [CMAKE_OPTION...]: configures, and builds.
build() {
  configure "$@"
  compile "$2"
}
