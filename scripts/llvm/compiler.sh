# shellcheck shell=bash
# Builds and installs clang, lld and the tools that an offload link calls.

# Linked statically: libLLVM.so and libclang-cpp.so would need every library compiled, used or not.
readonly INSTALLED_TOOLS=(
  clang clang-resource-headers lld clang-linker-wrapper clang-nvlink-wrapper clang-offload-bundler
  llvm-ar llvm-ranlib llvm-config llvm-objcopy llvm-objdump
)

llvm_targets() {
  local targets=("$HOST_TARGET")
  if wants gfx; then targets+=(AMDGPU); fi
  if wants sm_; then targets+=(NVPTX); fi
  join_by ';' "${targets[@]}"
}

build_compiler() {
  local tools=("${INSTALLED_TOOLS[@]}" "$PACKAGER" "${ARCH_TOOLS[@]}") options=(
    "-DCMAKE_C_COMPILER=$HOST_CC" "-DCMAKE_CXX_COMPILER=$HOST_CXX" "-DCMAKE_INSTALL_PREFIX=$PREFIX"
    -DCMAKE_{C,CXX}_FLAGS_RELEASE='-O2 -DNDEBUG' "-DCMAKE_EXE_LINKER_FLAGS=-s${HOST_RPATH:+ -Wl,-rpath,$HOST_RPATH}"
    "-DLLVM_USE_LINKER=$HOST_LINKER" "-DLLVM_PARALLEL_LINK_JOBS=$LINK_JOBS"
    '-DLLVM_ENABLE_PROJECTS=clang;lld' "-DLLVM_TARGETS_TO_BUILD=$(llvm_targets)" "-DLLVM_HOST_TRIPLE=$HOST_TRIPLE"
    -DLLVM_INCLUDE_{TESTS,EXAMPLES,BENCHMARKS,DOCS,UTILS}"=OFF" -DLLVM_APPEND_VC_REV=OFF
    -DLLVM_ENABLE_{WARNINGS,ZSTD,LIBXML2,LIBEDIT,LIBPFM,BINDINGS,PLUGINS}"=OFF"
    -DCLANG_ENABLE_{STATIC_ANALYZER,ARCMT}"=OFF" -DCLANG_PLUGIN_SUPPORT=OFF
  )
  # GCC's precompiled headers are several times as large, too much for a home directory.
  if [[ $HOST_KIND == clang ]]; then options+=("-DCMAKE_PROJECT_LLVM_INCLUDE=$WORK/cmake/precompile.cmake"); fi
  configure compiler "$TREE/llvm" "${options[@]}"
  logged ninja -C "$WORK/compiler" -j "$COMPILE_JOBS" "${tools[@]/#/install-}" "${DEVICE_RUNTIME_TOOLS[@]}"
  # The runtimes are built against the build tree, so LLVM's headers and libraries need no installing.
  # shellcheck disable=SC2034  # read by runtimes.sh
  LLVM_CMAKE_DIR=$WORK/compiler/lib/cmake/llvm LLVM_BIN=$PREFIX/bin
}
