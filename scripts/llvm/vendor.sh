# shellcheck shell=bash
# Copies into the prefix what clang needs from the GPU vendors: ROCm's device libraries, and CUDA's assembler,
# linker and libdevice. They come from a given directory or from pinned packages.

readonly CUDA_FILES=(bin/ptxas bin/nvlink bin/fatbinary nvvm/libdevice/libdevice.10.bc)

uses_conda() { { wants gfx && [[ -z $ROCM_FROM ]]; } || { wants sm_ && [[ -z $CUDA_FROM ]]; }; }

# Sets ROCM_BITCODE from the directory of the bitcode, or from an installation that holds it.
inspect_rocm() {
  local arch
  for ROCM_BITCODE in "$1"{,/amdgcn/bitcode,/lib/amdgcn/bitcode} ''; do
    [[ $ROCM_BITCODE ]] || die "$1 holds no ROCm device libraries: ocml.bc is neither there nor in amdgcn/bitcode"
    [[ ! -f $ROCM_BITCODE/ocml.bc ]] || break
  done
  for arch in "${ARCHS[@]}"; do
    [[ $arch != gfx* || -f $ROCM_BITCODE/oclc_isa_version_${arch#gfx}.bc ]] ||
      die "the ROCm device libraries in $ROCM_BITCODE are too old for $arch"
  done
}

# Sets CUDA_RELEASE, such as 12.9.
inspect_cuda() {
  local file
  for file in "${CUDA_FILES[@]}"; do
    [[ -f $1/$file ]] || die "$1 is not a CUDA toolkit: it has no $file"
  done
  CUDA_RELEASE=$("$1/bin/ptxas" --version | sed -nE 's/.*release ([0-9]+\.[0-9]+).*/\1/p') ||
    die "$1/bin/ptxas does not run"
  [[ $CUDA_RELEASE == 12.* || $CUDA_RELEASE == "$NEWEST_CUDA".* ]] ||
    die "$1 is CUDA ${CUDA_RELEASE:-of an unknown version}, and LLVM $LLVM_MAJOR takes from CUDA 12 up to CUDA $NEWEST_CUDA"
}

resolve_vendor_files() {
  local options=()
  CONDA=$(command -v micromamba || command -v mamba || command -v conda) || CONDA=${CONDA_EXE-}
  if wants gfx; then
    if [[ $ROCM_FROM ]]; then inspect_rocm "$ROCM_FROM"; else options+=(--rocm-device-lib-path); fi
  fi
  if wants sm_; then
    if [[ $CUDA_FROM ]]; then inspect_cuda "$CUDA_FROM"; else options+=(--cuda-path); fi
  fi
  [[ $CONDA || ${#options[@]} == 0 ]] || die "no micromamba, mamba or conda to fetch the GPU vendor's files with;" \
    "install one, or point to an existing copy with ${options[*]}"
}

# fetch_packages NAME SUBDIR PACKAGE...: unpacks the packages, and nothing they depend on, in $WORK/NAME.
fetch_packages() {
  local name=$1 subdir=$2
  shift 2
  if is_done "$name" "$*" && [[ -d $WORK/$name ]]; then return; fi
  forget "$name"
  rm -rf "${WORK:?}/$name"
  MAMBA_ROOT_PREFIX=$WORK/conda CONDA_PKGS_DIRS=$WORK/conda/pkgs CONDA_SUBDIR=$subdir CONDA_REGISTER_ENVS=false \
    logged "$CONDA" create --yes --prefix "$WORK/$name" --override-channels --channel conda-forge --no-deps "$@"
  mark_done "$name" "$*"
}

# copy_into DIR FILE...: the files may be those in DIR already, when the prefix itself is given as their origin.
copy_into() {
  local dir=$1 file
  mkdir -p "$dir"
  for file in "${@:2}"; do
    [[ $file -ef $dir/${file##*/} ]] || cp -fL -- "$file" "$dir"
  done
}

install_rocm_libraries() {
  if [[ -z $ROCM_FROM ]]; then
    fetch_packages rocm linux-64 "${ROCM_PACKAGES[@]}" # GPU bitcode, so the same for every host
    inspect_rocm "$WORK/rocm"
  fi
  copy_into "$PREFIX/lib/amdgcn/bitcode" "$ROCM_BITCODE"/*.bc
}

install_cuda_tools() {
  local from=${CUDA_FROM:-$WORK/cuda} subdir=linux-64 file
  if [[ -z $CUDA_FROM ]]; then
    [[ $HOST_TARGET == X86 ]] || subdir=linux-aarch64
    fetch_packages cuda "$subdir" "${CUDA_PACKAGES[@]}"
    inspect_cuda "$from"
  fi
  for file in "${CUDA_FILES[@]}"; do copy_into "$PREFIX/cuda/${file%/*}" "$from/$file"; done
  # clang reads the version from this header, to write PTX that this ptxas accepts.
  mkdir -p "$PREFIX/cuda/include"
  printf '#define CUDA_VERSION %d\n' $((${CUDA_RELEASE%.*} * 1000 + ${CUDA_RELEASE#*.} * 10)) \
    >"$PREFIX/cuda/include/cuda.h"
}
