#!/usr/bin/env bash
# Usage: scripts/setup.sh [build|vulkan|test|torch|bundle|lint]
# Installs what that job needs on Debian 12, and nothing that is there already. The other scripts call it.
# Debian's packages need root; without it they are listed. The GPU vendors' files, Catch2 and the linters go into .deps/.
set -euo pipefail
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"
help_or_refuse 1 "$@"

readonly DEPS=$ROOT/.deps
packages=(ca-certificates cmake ninja-build g++ python3 python3-venv libfmt-dev nlohmann-json3-dev libprotozero-dev)
[[ ${1-} == vulkan ]] || packages+=(clang-19 clang-tools-19 lld-19 llvm-19 libomp-19-dev libamdhip64-dev libcli11-dev
  libbenchmark-dev libopenmpi-dev openmpi-bin)
case ${1:-build} in
  build) ;;
  vulkan) packages+=(libvulkan1) ;;
  # LLVM 22 is for gfx950 and the audit. Its OpenMP package must stay out, as it would remove libomp-19-dev.
  # Mesa's drivers link the libraries from libllvm15 on.
  test) packages+=(ccache libclang-rt-19-dev curl xz-utils clang-22 lld-22 llvm-22 gfortran git pkgconf libllvm15 libelf1
    libdrm2 libwayland-client0 libx11-xcb1 libxshmfence1 libxcb-{dri3-0,present0,randr0,shm0,sync1,xfixes0}) ;;
  torch) packages+=(python3-torch) ;;
  bundle) packages+=(ccache gfortran git patchelf xz-utils llvm-19-dev dpkg-dev zlib1g-dev libzstd-dev) ;;
  lint) packages+=(git clang-format-19 clang-tidy-22 shellcheck) ;;
  *) die "the job is \"$1\"; expected build, vulkan, test, torch, bundle or lint" ;;
esac

install_packages() {
  local package missing=()
  command -v dpkg-query >/dev/null ||
    die "this is not Debian. Install the likes of ${packages[*]}, and use plain cmake as docs/building.md describes"
  for package in "${packages[@]}"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || die "these packages are missing. As root, run:"$'\n'"  apt-get update && apt-get install ${missing[*]}"
  say "Installing Debian packages: ${missing[*]}"
  # A third party's source that fails to update does not concern these packages.
  apt-get update -qq >&2 || say "apt-get update failed in part; trying the lists that there are."
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

# is_current NAME PIN...: whether .deps/NAME was completed with these pins.
is_current() { [[ -f $DEPS/$1/.pins && $(<"$DEPS/$1/.pins") == "${*:2}" ]]; }

# python_packages NAME PIN...
python_packages() {
  is_current "$@" && return
  say "Installing Python packages into .deps/$1: ${*:2}"
  python3 -m venv --clear "$DEPS/$1"
  "$DEPS/$1/bin/python" -m pip install --quiet "${@:2}" >&2
  echo "${*:2}" >"$DEPS/$1/.pins"
}

# conda_packages NAME SUBDIR PIN...
conda_packages() {
  local name=$1 subdir=$2
  shift 2
  is_current "$name" "$@" && return
  say "Installing from conda-forge into .deps/$name: $*"
  rm -rf "${DEPS:?}/$name"
  if command -v micromamba >/dev/null; then
    MAMBA_ROOT_PREFIX=$DEPS/$name.cache CONDA_SUBDIR=$subdir micromamba create --quiet --yes --always-copy \
      --prefix "$DEPS/$name" --override-channels --channel conda-forge --no-deps "$@" >&2
  else
    python_packages rattler py-rattler==0.30.0
    "$DEPS/rattler/bin/python" "$ROOT/scripts/lib/fetch_conda.py" "$DEPS/$name" "$subdir" "$@"
  fi
  rm -rf "$DEPS/$name.cache"
  echo "$*" >"$DEPS/$name/.pins"
}

subdir=linux-64 target=x86_64-linux
[[ $(uname -m) == x86_64 ]] || subdir=linux-aarch64 target=sbsa-linux

# CUDA 12's tools assemble the OpenMP kernels. With its runtime they also build the tuned ones, where there is no nvcc.
install_cuda() {
  conda_packages cuda "$subdir" "${CUDA_PACKAGES[@]}" cuda-crt-tools=12.9.86 "cuda-crt-dev_$subdir=12.9.86" \
    "cuda-nvcc-dev_$subdir=12.9.86" "cuda-cudart_$subdir=12.9.79" "cuda-cudart-dev_$subdir=12.9.79" \
    "cuda-cudart-static_$subdir=12.9.79" "cuda-cccl_$subdir=12.9.27"
  ln -sfn "targets/$target/include" "$DEPS/cuda/include"
  ln -sfn "targets/$target/lib" "$DEPS/cuda/lib64"
  ln -sfn ../../nvvm "$DEPS/cuda/targets/$target/nvvm"
}

# debian_packages FOLDER SUITE PACKAGE...: only unpacks them, without their dependencies.
debian_packages() {
  local apt=$1/apt
  mkdir -p "$apt/lists/partial"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian $2 main" >"$apt/list"
  printf '%s\n' "Dir::Etc::SourceList \"$apt/list\"; Dir::Etc::SourceParts \"-\"; Dir::State::Lists \"$apt/lists\";" \
    "Dir::State::Status \"/dev/null\"; Dir::Cache \"$apt\"; APT::Sandbox::User \"$(id -un)\";" \
    '#clear APT::Update::Post-Invoke;' '#clear APT::Update::Post-Invoke-Success;' >"$apt/conf"
  (cd "$apt" && apt-get -qq -c conf update && apt-get -qq -c conf download "${@:3}") >&2
  find "$apt" -name '*.deb' -exec dpkg -x {} "$1" \;
  rm -r "$apt"
}

# ROCm 6's runtimes, in the last build that Debian 12's libstdc++ serves. conda-forge has no headers for HIP, so those come
# from a later Debian, whose package is only unpacked.
install_hip() {
  local pins=(hip-runtime-amd=6.0.2 rocr-runtime=6.0.2 roct-thunk-interface=6.0.2 rocm-comgr=6.0.2 libllvm17)
  conda_packages hip "$subdir" "${pins[@]}"
  [[ ! -d $DEPS/hip/include/hip ]] || return 0
  say "Unpacking HIP's headers into .deps/hip"
  debian_packages "$DEPS/hip" forky libamdhip64-dev
  cp -r "$DEPS/hip/usr/share/hip" "$DEPS/hip/share" # where clang reads the version
  mv "$DEPS/hip/usr/include/hip" "$DEPS/hip/include"
  rm -r "${DEPS:?}/hip/usr"
}

# Debian 12's shader compiler, headers and Mesa are older than cooperative matrices.
install_shader_compiler() {
  conda_packages shaders "$subdir" shaderc=2026.3 glslang=16.6.0 spirv-tools=2026.4 libvulkan-headers=1.4.341.0 \
    libstdcxx=16.2.0 libgcc=16.2.0
}

# Lavapipe runs the shaders under the validation layers, and RADV compiles them for Radeons.
install_vulkan_drivers() {
  conda_packages lavapipe "$subdir" mesa-lavapipe=26.2.3 libvulkan-loader=1.4.341.0 vulkan-validation-layers=1.4.341.0 \
    libllvm23=23.1.3 spirv-tools=2026.4 libstdcxx=16.2.0 libgcc=16.2.0 libxml2-16=2.15.4 icu=78.3 libiconv=1.18 libffi=3.7.0 \
    libxcb=1.17.0 libdrm=2.4.129
  [[ -d $DEPS/radv/usr ]] || debian_packages "$DEPS/radv" bookworm-backports mesa-vulkan-drivers libdrm2 libdrm-amdgpu1
}

install_packages
mkdir -p "$DEPS"
if [[ ${1-} == lint ]]; then
  python_packages lint ruff==0.17.8 mypy==2.5.0 numpy==2.4.6
elif [[ ${1-} != vulkan ]]; then
  conda_packages rocm linux-64 "${ROCM_PACKAGES[@]}"
  install_cuda
fi
[[ ${1-} != test || $subdir != linux-64 ]] || install_hip
[[ ${1-} != test && ${1-} != vulkan && ${1-} != bundle ]] || install_shader_compiler
[[ ${1-} != test ]] || install_vulkan_drivers
# Debian's Catch2 cannot skip a test. Later builds than this one need a newer libstdc++.
[[ ${1-} != test && ${1-} != bundle ]] || conda_packages catch2 "$subdir" catch2=3.6.0
text=(tokenizers==0.23.3 jinja2==3.1.6) # the first brings huggingface-hub
[[ ${1-} != vulkan ]] || python_packages chat "${text[@]}"
[[ ${1-} != test ]] || python_packages python "${text[@]}" matplotlib==3.11.2 numpy==2.4.6 tiktoken==0.14.0 \
  scikit-build-core==1.2.1 onnx==1.24.0 gguf==0.19.0
