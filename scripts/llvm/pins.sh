# shellcheck shell=bash disable=SC2034  # read by the other files
# What is built: the versions, and what differs between the releases of LLVM.

readonly LLVM_MAJORS=(22 19) # the first is the default
readonly LLVM_RELEASES=https://github.com/llvm/llvm-project/releases/download

readonly ROCM_PACKAGES=(rocm-device-libs=6.4.3)
# CUDA 12 serves both releases, and every GPU from sm_50 to Blackwell.
readonly CUDA_PACKAGES=(cuda-nvcc-tools=12.9.86 cuda-nvvm-impl=12.9.86 cuda-nvvm-tools=12.9.86)

# pin_llvm MAJOR. KNOWN_ARCHS are the GPUs that it has an OpenMP device runtime for, and that those packages serve.
pin_llvm() {
  LLVM_MAJOR=$1
  KNOWN_ARCHS=(
    gfx700 gfx701 gfx801 gfx803 gfx900 gfx902 gfx906 gfx908 gfx90a gfx90c gfx942 gfx1010
    gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036 gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152
    sm_50 sm_52 sm_53 sm_60 sm_61 sm_62 sm_70 sm_72 sm_75 sm_80 sm_86 sm_87 sm_89 sm_90
  )
  case $1 in
    22)
      LLVM_VERSION=22.1.8 LLVM_SHA256=922f1817a0df7b1489272d18134ee0087a8b068828f87ac63b9861b1a9965888
      KNOWN_ARCHS+=(gfx950 gfx1153 gfx1200 gfx1201 sm_100 sm_103 sm_120 sm_121)
      NEWEST_CUDA=13 RUNTIME_PARTS=(cmake openmp offload runtimes libc) LIBOMPTARGET_FOLDER=libomptarget
      PACKAGER=llvm-offload-binary ARCH_TOOLS=(offload-arch) DEVICE_RUNTIME_TOOLS=()
      ;;
    19)
      LLVM_VERSION=19.1.7 LLVM_SHA256=82401fea7b79d0078043f7598b835284d6650a75b93e64b6f761ea7b63097501
      KNOWN_ARCHS+=(gfx940 gfx941)
      NEWEST_CUDA=12 RUNTIME_PARTS=(cmake openmp offload) LIBOMPTARGET_FOLDER=src
      PACKAGER=clang-offload-packager ARCH_TOOLS=(amdgpu-arch nvptx-arch) DEVICE_RUNTIME_TOOLS=(opt llvm-link)
      ;;
  esac
  LLVM_URL=$LLVM_RELEASES/llvmorg-$LLVM_VERSION/llvm-project-$LLVM_VERSION.src.tar.xz
}
pin_llvm "${LLVM_MAJORS[0]}"
