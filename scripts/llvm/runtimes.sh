# shellcheck shell=bash
# Builds libomp, libomptarget and the device runtimes against the LLVM whose package file is in $LLVM_CMAKE_DIR.

# Where omp.h goes: a clang of our own finds it among its built-in headers.
header_dir() { if ((RUNTIMES_ONLY)); then echo include; else echo "lib/clang/$LLVM_MAJOR/include"; fi; }

# runtime_options [LIBRARY]: the options of both builds. LIBRARY is linked even if no strong symbol needs it.
runtime_options() {
  local link="${HOST_LINKER:+-fuse-ld=$HOST_LINKER }-s -Wl,--gc-sections${1:+ -Wl,--no-as-needed $1} -Wl,--as-needed"
  link+=${HOST_RPATH:+ -Wl,-rpath,$HOST_RPATH}
  printf '%s\n' "-DCMAKE_C_COMPILER=$HOST_CC" "-DCMAKE_CXX_COMPILER=$HOST_CXX" "-DCMAKE_INSTALL_PREFIX=$PREFIX" \
    -DCMAKE_INSTALL_LIBDIR=lib "-DCMAKE_INSTALL_INCLUDEDIR=$(header_dir)" -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON \
    "-DCMAKE_INSTALL_RPATH=\$ORIGIN" "-DCMAKE_SHARED_LINKER_FLAGS=$link"
}

build_libomp() {
  local options
  mapfile -t options < <(runtime_options)
  # No libgomp.so alias: on the library path it would replace GCC's runtime in GCC's own links.
  configure openmp "$TREE/openmp" "${options[@]}" "-DCMAKE_PROJECT_openmp_INCLUDE=$WORK/cmake/libomp_soname.cmake" \
    -DLIBOMP_INSTALL_ALIASES=OFF -DLIBOMP_OMPD_SUPPORT=OFF -DOPENMP_ENABLE_OMPT_TOOLS=OFF
  logged ninja -C "$WORK/openmp" -j "$COMPILE_JOBS" omp
  logged cmake --install "$WORK/openmp"
}

build_libomptarget() {
  local options
  mapfile -t options < <(runtime_options "$PREFIX/lib/libomp.so") # libomptarget's references to libomp are weak
  if ((LLVM_MAJOR == 19)); then
    options+=("-DCMAKE_PROJECT_offload_INCLUDE=$WORK/cmake/first_isa.cmake")
    options+=("-DLIBOMPTARGET_DEVICE_ARCHITECTURES=$(join_by ';' "${ARCHS[@]}")")
    ((${#ARCHS[@]})) || options[-1]=-DLIBOMPTARGET_BUILD_DEVICERTL_BCLIB=OFF
  fi
  # Every plugin opens its driver at run time, so one library serves any node. omp.h comes from libomp's build: in
  # the prefix it may lie among the new clang's built-in headers, which would hide the host compiler's own.
  # Without its list of exports, it would lend its own LLVM to the one that ROCm's compiler library loads, and crash.
  configure offload "$TREE/offload" "${options[@]}" "-DLLVM_DIR=$WORK/cmake" "-DFERRY_LLVM_DIR=$LLVM_CMAKE_DIR" \
    -DOFFLOAD_INCLUDE_TESTS=OFF -DCMAKE_DISABLE_FIND_PACKAGE_FFI=ON -DLIBOMPTARGET_{PLUGINS_TO_BUILD,DLOPEN_PLUGINS}='amdgpu;cuda;host' \
    -DLLVM_HAVE_LINK_VERSION_SCRIPT=ON "-DLIBOMP_STANDALONE=$PREFIX/lib/libomp.so" -DLIBOMP_{,OMP_TOOLS_}INCLUDE_DIR="$WORK/openmp/runtime/src"
  logged ninja -C "$WORK/offload" -j "$COMPILE_JOBS" omptarget
  logged cmake --install "$WORK/offload/$LIBOMPTARGET_FOLDER"
}

device_triples() {
  if wants gfx; then echo amdgcn-amd-amdhsa; fi
  if wants sm_; then echo nvptx64-nvidia-cuda; fi
}

# LLVM 19 has one for each GPU, as a part of offload/. Later ones have one for each vendor, cross-compiled in openmp/.
build_device_runtimes() {
  local triple folder
  if ((LLVM_MAJOR == 19)); then
    logged ninja -C "$WORK/offload" -j "$COMPILE_JOBS" omptarget.devicertl{.amdgpu,.nvptx,}
    logged cmake --install "$WORK/offload/DeviceRTL"
    return
  fi
  for triple in $(device_triples); do
    folder=$WORK/${triple%%-*}
    CFLAGS='' CXXFLAGS='' LDFLAGS='' configure "${triple%%-*}" "$TREE/openmp" "-DCMAKE_INSTALL_PREFIX=$PREFIX" \
      -DCMAKE_{C,ASM}"_COMPILER=$LLVM_BIN/clang" "-DCMAKE_CXX_COMPILER=$LLVM_BIN/clang++" \
      -DCMAKE_{C,CXX}"_COMPILER_TARGET=$triple" -DCMAKE_{C,CXX}_FLAGS='-nogpulib -flto' \
      -DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY "-DLLVM_DEFAULT_TARGET_TRIPLE=$triple" \
      "-DLLVM_LIBRARY_OUTPUT_INTDIR=$folder" "-DOPENMP_INSTALL_LIBDIR=lib/$triple"
    logged ninja -C "$folder" -j "$COMPILE_JOBS" install
  done
}
