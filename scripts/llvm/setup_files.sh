# shellcheck shell=bash
# Writes what makes the prefix usable: clang's default options, toolchain.cmake and env.sh.

# clang reads this file by itself, from its own directory, and for the host's triple only.
write_clang_config() {
  local triple nvidia=lib
  {
    echo '-L<CFGDIR>/../lib'
    echo "-Wl,-rpath,<CFGDIR>/../lib${HOST_RPATH:+:$HOST_RPATH}"
    if ((RUNTIMES_ONLY)); then echo '-isystem <CFGDIR>/../include'; fi
    if [[ $HOST_GCC_DIR ]]; then echo "--gcc-install-dir=\"$HOST_GCC_DIR\""; fi
    if ((LLVM_MAJOR > 19)); then
      for triple in $(device_triples); do echo "-Xoffload-linker-$triple -L<CFGDIR>/../lib/$triple"; done
      nvidia=lib/nvptx64-nvidia-cuda
    fi
    if wants gfx; then echo '--rocm-device-lib-path=<CFGDIR>/../lib/amdgcn/bitcode'; fi
    if wants sm_; then
      echo '--cuda-path=<CFGDIR>/../cuda'
      echo "--libomptarget-nvptx-bc-path=<CFGDIR>/../$nvidia"
      echo '-Wno-unknown-cuda-version'
    fi
  } >"$PREFIX/bin/$HOST_TRIPLE.cfg"
}

# With --runtimes-only, the prefix's clang is the installed one with that file.
write_clang_wrappers() {
  local name
  for name in clang clang++; do
    cat >"$PREFIX/bin/$name" <<EOF
#!/bin/sh
exec "$LLVM_BIN/$name" --config="$PREFIX/bin/$HOST_TRIPLE.cfg" "\$@"
EOF
    chmod +x "$PREFIX/bin/$name"
  done
}

# write_default_path VARIABLE PATH: points Ferry's build into the prefix, unless it was given a path that exists.
write_default_path() {
  cat >>"$PREFIX/toolchain.cmake" <<EOF
if(NOT EXISTS "\${$1}")
  set($1 "\${CMAKE_CURRENT_LIST_DIR}/$2")
endif()
EOF
}

write_setup_files() {
  mkdir -p "$PREFIX/bin"
  write_clang_config
  if ((RUNTIMES_ONLY)); then write_clang_wrappers; fi

  cat >"$PREFIX/toolchain.cmake" <<EOF
# Written by build_llvm.sh. Use with cmake --toolchain.
set(CMAKE_C_COMPILER "\${CMAKE_CURRENT_LIST_DIR}/bin/clang")
set(CMAKE_CXX_COMPILER "\${CMAKE_CURRENT_LIST_DIR}/bin/clang++")
set(CMAKE_CXX_SCAN_FOR_MODULES OFF) # there is no clang-scan-deps
EOF
  if ((RUNTIMES_ONLY)); then write_default_path FERRY_LIBOMPTARGET lib/libomptarget.so; fi
  if wants gfx; then write_default_path FERRY_ROCM_DEVICE_LIBS lib/amdgcn/bitcode; fi
  if wants sm_; then write_default_path FERRY_CUDA_PATH cuda; fi

  cat >"$PREFIX/env.sh" <<EOF
# Written by build_llvm.sh. Source it from sh, bash or zsh. Programs find the runtimes by their rpath.
export PATH="$PREFIX/bin:\$PATH"
export CMAKE_TOOLCHAIN_FILE="$PREFIX/toolchain.cmake"
EOF
}
