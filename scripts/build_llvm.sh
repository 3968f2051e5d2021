#!/usr/bin/env bash
# Builds an LLVM that offloads OpenMP to AMD and NVIDIA GPUs. See --help and docs/toolchain.md.
set -euo pipefail

if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 404)); then
  echo "build_llvm.sh: bash is version $BASH_VERSION; 4.4 or later is needed" >&2
  exit 1
fi

HELPERS=$(dirname "$(realpath "${BASH_SOURCE[0]}")")/llvm
# shellcheck source-path=SCRIPTDIR/llvm
{
  source "$HELPERS/pins.sh"
  source "$HELPERS/output.sh"
  source "$HELPERS/options.sh"
  source "$HELPERS/state.sh"
  source "$HELPERS/host.sh"
  source "$HELPERS/gpus.sh"
  source "$HELPERS/resources.sh"
  source "$HELPERS/source.sh"
  source "$HELPERS/vendor.sh"
  source "$HELPERS/compiler.sh"
  source "$HELPERS/runtimes.sh"
  source "$HELPERS/setup_files.sh"
  source "$HELPERS/verify.sh"
  source "$HELPERS/report.sh"
}

# Everything that can be refused is refused here, before anything is written.
check() {
  check_claimable --prefix "$PREFIX" "$PRODUCT prefix"
  check_claimable --work "$WORK" "$PRODUCT work directory"
  resolve_source
  choose_archs /
  identify_host
  check_tools
  choose_host_compiler
  if ((RUNTIMES_ONLY)); then find_installed_llvm; fi
  resolve_vendor_files
  size_jobs "$(usable_cpus /)" "$(available_memory_mib /)"
  check_disk
}

# Downloads come first, so that nothing needs the network hours later.
list_steps() {
  STEPS=("get_source:get the source")
  if wants gfx; then STEPS+=("install_rocm_libraries:install the ROCm device libraries"); fi
  if wants sm_; then STEPS+=("install_cuda_tools:install ptxas, nvlink and libdevice"); fi
  if ((!RUNTIMES_ONLY)); then STEPS+=("build_compiler:build clang, lld and the offload tools"); fi
  STEPS+=("build_libomp:build libomp" "build_libomptarget:build libomptarget")
  if ((${#ARCHS[@]})); then STEPS+=("build_device_runtimes:build the device runtimes"); fi
  STEPS+=(
    "write_setup_files:write toolchain.cmake and env.sh"
    "verify:compile and run an offload program"
  )
}

main() {
  local i
  parse_options "$@"
  isolate_environment
  check
  list_steps
  ((DRY_RUN)) || open_work
  print_plan
  for i in "${!STEPS[@]}"; do
    say "Step $((i + 1))/${#STEPS[@]}: ${STEPS[i]#*:}"
    ((DRY_RUN)) || "${STEPS[i]%%:*}"
  done
  if ((DRY_RUN)); then say "Dry run: nothing was written."; else write_summary; fi
}

main "$@"
