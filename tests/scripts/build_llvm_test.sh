#!/usr/bin/env bash
# Tests scripts/build_llvm.sh with the real cmake, ninja, curl and apt on a miniature of LLVM's tree, whose "compiler"
# is a shell script. Downloads go to a server on 127.0.0.1. Usage: build_llvm_test.sh [TEST]...
# shellcheck disable=SC2016,SC2034,SC2317  # text for other shells; variables and functions that are used indirectly
set -uo pipefail

SCRIPTS=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../../scripts")
TOP=$(realpath "$(mktemp -d)")
REAL_PATH=$PATH
trap '[[ -z ${SERVER-} ]] || kill "$SERVER"; rm -rf "$TOP"' EXIT
readonly GIB=$((1 << 30)) SKIPPED=77

# Assertions

fail() { printf '%s\n' "$*" ${OUT:+"--- last output:" "$OUT"} && exit 1; }
check() { "$@" || fail "not true: $*"; }
same() { [[ $1 == "$2" ]] || fail "got '$1', expected '$2'"; }
says() { [[ $OUT == *"$1"* ]] || fail "the output lacks '$1'"; }
holds() { grep -qF -- "$2" "$1" || fail "$1 lacks '$2'"; }
needs() { PATH=$REAL_PATH command -v "$1" >/dev/null || exit "$SKIPPED"; }

exits() {
  OUT=$("${@:2}" 2>&1)
  same "status $?" "status $1"
}

# refuses STATUS TEXT OPTION...: and has written nothing.
refuses() {
  exits "$1" build "${@:3}"
  says "$2"
  check test ! -e prefix -a ! -e prefix.work
}

eventually() {
  for _ in {1..300}; do if "$@"; then return; else sleep 0.1; fi; done
  fail "never true: $*"
}

# Fixtures

put() { mkdir -p "$(dirname "$1")" && printf '%s\n' "${@:2}" >"$1"; }
program() { rm -f "$1" && put "$1" '#!/bin/sh' "${@:2}" && chmod +x "$1"; }
digest() { sha256sum <"$1" | cut -d ' ' -f 1; }
cached() { sed -n "s/^$2:[A-Z]*=//p" "prefix.work/$1/CMakeCache.txt"; }
build() { "$SCRIPTS/build_llvm.sh" --prefix prefix --source "$TOP/llvm-project" "$@"; }
host_build() { build --arch host "$@"; }

load() {
  local file
  # shellcheck source=/dev/null
  for file in pins output "$@"; do source "$SCRIPTS/llvm/$file.sh"; done
}

# Each compile appends to $CASE/compiled, and second.o waits while $CASE/hold exists.
make_tree() {
  local tree=$TOP/llvm-project start='cmake_minimum_required(VERSION 3.20)'
  mkdir -p "$tree"/{clang,lld,libunwind,third-party,runtimes,libc}
  put "$tree/cmake/Modules/LLVMVersion.cmake" '  set(LLVM_VERSION_'{'MAJOR 22','MINOR 1','PATCH 8'}')'
  put "$tree/llvm/test/large.ll"
  program "$tree/llvm/compile" 'echo "$1" >>"$CASE/compiled"' \
    'while [ "$1" = second.o ] && [ -e "$CASE/hold" ]; do sleep 0.05; done' \
    'if [ -e "$CASE/break" ]; then echo "error: no $1 today"; exit 1; fi' 'touch "$1"'
  program "$tree/llvm/clang++" 'for output; do :; done' 'echo "$*" >>"$CASE/linked"' \
    'printf "#!/bin/sh\n%s\n" "echo ${output##*/} \$1 \$OMP_TARGET_OFFLOAD >>$CASE/ran; ${ON_RUN:-true}" >"$output"' \
    'chmod +x "$output"'
  put "$tree/llvm/CMakeLists.txt" "$start" 'project(LLVM NONE)
    add_custom_command(OUTPUT first.o COMMAND ${CMAKE_SOURCE_DIR}/compile first.o)
    add_custom_command(OUTPUT second.o COMMAND ${CMAKE_SOURCE_DIR}/compile second.o DEPENDS first.o)
    add_custom_target(install-clang COMMAND mkdir -p ${CMAKE_INSTALL_PREFIX}/bin
      COMMAND cp ${CMAKE_SOURCE_DIR}/clang++ ${CMAKE_INSTALL_PREFIX}/bin DEPENDS second.o)
    foreach(tool clang-resource-headers lld clang-linker-wrapper clang-nvlink-wrapper clang-offload-packager
        llvm-offload-binary offload-arch clang-offload-bundler amdgpu-arch nvptx-arch llvm-ar llvm-ranlib llvm-config llvm-objcopy llvm-objdump)
      add_custom_target(install-${tool})
    endforeach()' 'add_custom_target('{opt,llvm-link}')'
  put "$tree/openmp/CMakeLists.txt" "$start" 'project(openmp NONE)' 'add_custom_target(omp)' \
    'install(FILES CMakeLists.txt DESTINATION lib RENAME libomp.so)' 'if(OPENMP_INSTALL_LIBDIR)' \
    'install(FILES CMakeLists.txt DESTINATION ${OPENMP_INSTALL_LIBDIR} RENAME libompdevice.a)' 'endif()'
  put "$tree/offload/CMakeLists.txt" "$start" 'project(offload NONE)' 'add_subdirectory('{src,libomptarget,DeviceRTL}')' \
    'add_custom_target(omptarget'{,.devicertl{,.amdgpu,.nvptx}}')'
  put "$tree/offload/src/CMakeLists.txt" 'install(FILES CMakeLists.txt DESTINATION lib RENAME libomptarget.so)'
  cp -R "$tree/offload/src" "$tree/offload/libomptarget"
  put "$tree/offload/DeviceRTL/CMakeLists.txt" 'install(FILES CMakeLists.txt DESTINATION lib RENAME devicertl.a)'
  mkdir "$TOP/www"
  ARCHIVE=$TOP/www/llvm.tar.gz
  tar -czf "$ARCHIVE" -C "$TOP" llvm-project
  SUM=$(digest "$ARCHIVE")
}

make_tree_of_19() {
  cp -R "$TOP/llvm-project" older
  sed -i s/22/19/ older/cmake/Modules/LLVMVersion.cmake
}

# make_vendor DIR CUDA_RELEASE
make_vendor() {
  local file
  for file in bin/{nvlink,fatbinary} nvvm/libdevice/libdevice.10.bc; do put "$1/$file"; done
  for file in ocml oclc_isa_version_700; do put "$1/lib/amdgcn/bitcode/$file.bc"; done
  program "$1/bin/ptxas" "echo 'Cuda compilation tools, release $2, V$2.1'"
}

make_installed_llvm() {
  local tool
  for tool in clang clang-linker-wrapper clang-offload-packager llvm-offload-binary; do program "installed/bin/$tool"; done
  cp "$TOP/llvm-project/llvm/clang++" installed/bin
  put installed/lib/libLLVMSupport.a
  put installed/cmake/LLVMConfig.cmake
  program bin/llvm-config "case \$1 in --version) echo $1 ;; *) x=\${1#--}; echo $PWD/installed/\${x%dir} ;; esac"
}

# The script sees only these programs, so no conda, nvidia-smi or LLVM of this machine takes part.
make_path() {
  local tool path
  mkdir "$TOP/bin"
  for tool in apt-config apt-get awk basename bash cat chmod cmake cp curl cut date dirname dpkg du env find flock \
    grep gzip head mkdir mktemp mv ninja nproc paste realpath rm sed sha256sum sleep sort stat tail tar timeout \
    touch tr uname wc xz; do
    if path=$(command -v "$tool"); then ln -s "$path" "$TOP/bin"; fi
  done
  ln -s "$(python3 -c 'import sys; print(sys.executable)')" "$TOP/bin/python3"
  program "$TOP/bin/df" 'echo heading; echo disk 0 0 "${FREE_MIB:-999999}"'
  program "$TOP/bin/cc"
  program "$TOP/bin/c++"
}

# Under /cut/ a transfer breaks off half way unless it is a continuation. Elsewhere ranges are ignored.
start_server() {
  cat >"$TOP/server.py" <<'EOF'
import http.server, os
class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        with open("../requests", "a") as log:
            print(self.path, self.headers["Range"], file=log)
        if not self.path.startswith("/cut/"):
            return super().do_GET()
        data = open(self.path[5:], "rb").read()
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.send_response(206 if start else 200)
        self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        self.send_header("Content-Length", len(data) - start)
        self.end_headers()
        self.wfile.write(data[start:] if start else data[: len(data) // 2])
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
os.symlink(str(server.server_port), "../port")
server.serve_forever()
EOF
  (cd "$TOP/www" && exec "$TOP/bin/python3" ../server.py 2>/dev/null) &
  SERVER=$!
  eventually test -L "$TOP/port"
  URL=http://127.0.0.1:$(readlink "$TOP/port")
}

# The command line and the checks

test_help_lists_the_options_that_the_manual_does() {
  exits 0 build --help
  same "$(grep -oE '^  --[a-z0-9-]+' <<<"$OUT" | tr -d ' ' | sort)" \
    "$(grep -oE '^\| `--[a-z0-9-]+' "$SCRIPTS/../docs/toolchain.md" | tr -d '|` ' | sort -u)"
}

test_a_bad_command_line_names_its_fault() {
  refuses 2 "unknown option '--fast'" --fast
  refuses 2 '--arch needs a value' --arch
  refuses 2 '--work needs a value' --work --dry-run
  refuses 2 "positive number, not '0'" --jobs=0
  refuses 2 '64 hexadecimal digits' --sha256 abc
  refuses 2 'applies only when' --sha256 "$SUM"
  refuses 2 "no OpenMP runtime for 'gfx950'" --arch sm_90,gfx950 --llvm 19 --source apt
  refuses 2 "one of 22 19, not '20'" --llvm 20
  refuses 2 'absent.tar is not a readable archive' --source absent.tar
  refuses 2 'cannot take spaces' --work 'my work'
  refuses 2 'may lie in the other' --work prefix/build
}

test_a_dry_run_shows_the_pinned_release_and_writes_nothing() {
  program bin/curl 'exit 1' # the one run with the default source must not be able to fetch it
  exits 0 "$SCRIPTS/build_llvm.sh" --dry-run --arch host --jobs 1
  says llvmorg-22.1.8/llvm-project-22.1.8.src.tar.xz
  says "$HOME/ferry-toolchain"
  says '1, of which 1 may link'
  check grep -qE '^SHA-256 +[0-9a-f]{64}$' <<<"$OUT"
  same "$(find . -mindepth 1 ! -path './bin*')" ''
}

test_the_source_chooses_the_release() {
  touch llvm-project-19.1.7.src.tar.xz
  exits 0 host_build --dry-run --source llvm-project-19.1.7.src.tar.xz
  says 82401fea7b79
  make_tree_of_19
  refuses 2 "no OpenMP runtime for 'gfx950'" --arch gfx950 --source older
}

test_unfit_tools_and_hosts_are_refused() {
  CC=cc CXX=absent++ refuses 1 'tried cc with absent++' --arch host
  program bin/cmake 'echo cmake version 3.9.6'
  refuses 1 'cmake is version 3.9.6' --arch host
  rm bin/cmake
  cp -P "$TOP"/bin/* bin
  rm bin/{ninja,flock}
  PATH=$PWD/bin refuses 1 'missing from PATH: ninja flock' --arch host
  program bin/uname 'echo Linux ppc64le'
  refuses 1 'this host is Linux ppc64le' --arch host
}

test_too_little_disk_or_address_space_is_refused() {
  FREE_MIB=900 refuses 1 "not enough disk space for --work $PWD/prefix.work: 900 MiB free" --arch host
  ulimit -v $((1 << 20))
  refuses 1 'ulimit -v allows a process 1024 MiB' --arch host
}

test_directories_of_others_are_left_alone() {
  put mine/source/thesis.tex draft
  refuses 1 'holds files that this script did not make' --arch host --source "$ARCHIVE" --work mine
  refuses 1 'holds files that this script did not make' --arch host --prefix mine
  refuses 1 'is not a directory' --arch host --prefix mine/source/thesis.tex
  same "$(find mine | sort | paste -s)" "$(printf 'mine\tmine/source\tmine/source/thesis.tex')"
}

test_unfit_vendor_files_are_refused() {
  make_vendor cuda13 13.0
  make_tree_of_19
  refuses 1 'is CUDA 13.0, and LLVM 19 takes' --arch sm_50 --cuda-path cuda13 --llvm 19 --source older
  exits 0 build --arch sm_120 --cuda-path cuda13 --dry-run
  refuses 1 'it has no bin/ptxas' --arch sm_50 --cuda-path .
  refuses 1 'too old for gfx942' --arch gfx942 --rocm-device-lib-path cuda13
  refuses 1 'holds no ROCm device libraries' --arch gfx942 --rocm-device-lib-path .
  refuses 1 'with --rocm-device-lib-path --cuda-path' --arch gfx942,sm_50
}

# GPUs, memory and jobs

test_gpus_are_detected() {
  local node=0 version
  load gpus
  for version in 0 90010 90010 100301 120001; do
    put "sys/class/kfd/kfd/topology/nodes/$((node++))/properties" 'simd_count 4' "gfx_target_version $version"
  done
  mkdir -p sys/class/kfd/kfd/topology/nodes/9/properties # cannot be read
  program bin/nvidia-smi 'echo 9.0; echo 9.0'
  ARCH_LIST='' RUNTIMES_ONLY=0
  choose_archs . 2>warnings
  same "${ARCHS[*]}" 'gfx1031 gfx1201 gfx90a sm_90'
  pin_llvm 19
  choose_archs . 2>warnings
  same "${ARCHS[*]}" 'gfx1031 gfx90a sm_90'
  holds warnings "leaving out this node's gfx1201"
}

test_a_node_with_no_gpu_is_asked_for_arch() {
  load gpus
  program bin/nvidia-smi 'echo NVIDIA-SMI has failed; exit 9'
  ARCH_LIST='' RUNTIMES_ONLY=0
  exits 1 choose_archs .
  says 'found no supported GPU'
  RUNTIMES_ONLY=1
  exits 0 choose_archs .
}

test_memory_is_the_least_that_any_cgroup_v2_ancestor_has_left() {
  local job=sys/fs/cgroup/slurm/job
  load resources
  put proc/meminfo 'MemFree: 1024 kB' "MemAvailable: $((500 << 20)) kB"
  put proc/self/cgroup 0::/slurm/job/step
  put "$job/step/memory.max" max
  same "$(available_memory_mib .)" $((500 << 10))
  put "$job/memory.max" $((16 * GIB))
  put "$job/memory.current" $((10 * GIB))
  put "$job/memory.stat" "inactive_file $((3 * GIB))" "active_file $GIB"
  same "$(available_memory_mib .)" $((10 << 10))
  put "$job/step/memory.high" $((5 * GIB))
  same "$(available_memory_mib .)" $((5 << 10))
}

test_cgroup_v1_limits_count_also_in_a_container() {
  load resources
  put proc/meminfo "MemAvailable: $((64 << 20)) kB"
  put proc/self/cgroup 4:memory:/docker/abc 3:cpu,cpuacct:/docker/abc 0::/
  put sys/fs/cgroup/memory/memory.limit_in_bytes 9223372036854771712
  same "$(available_memory_mib .)" $((64 << 10))
  put sys/fs/cgroup/memory/memory.limit_in_bytes $((8 * GIB))
  put sys/fs/cgroup/memory/memory.usage_in_bytes $((3 * GIB))
  put sys/fs/cgroup/memory/memory.stat 'inactive_file 0' "total_inactive_file $GIB"
  same "$(available_memory_mib .)" $((6 << 10))
}

test_cpus_follow_the_quota_and_not_openmp_variables() {
  load resources
  program bin/nproc 'echo "${OMP_NUM_THREADS:-64}"'
  put proc/self/cgroup 3:cpu,cpuacct:/ 0::/job
  put sys/fs/cgroup/job/cpu.max 'max 100000'
  put sys/fs/cgroup/cpu/cpu.cfs_quota_us -1
  put sys/fs/cgroup/cpu/cpu.cfs_period_us 50000
  same "$(OMP_NUM_THREADS=1 usable_cpus .)" 64
  put sys/fs/cgroup/job/cpu.max '750000 100000'
  same "$(usable_cpus .)" 8
  put sys/fs/cgroup/cpu/cpu.cfs_quota_us 150000
  same "$(usable_cpus .)" 3
}

test_jobs_fit_in_memory_with_every_link_running() {
  local memory
  load resources
  RUNTIMES_ONLY=0 HOST_LINKER=''
  for memory in 4096 6000 8192 20000 65536; do
    size_jobs 128 "$memory"
    check test $((LINK_JOBS * 4096 + (COMPILE_JOBS - LINK_JOBS) * 2048)) -le "$memory" -a "$LINK_JOBS" -ge 1
  done
  same "$COMPILE_JOBS $LINK_JOBS" '28 4'
  size_jobs 2 65536
  same "$COMPILE_JOBS $LINK_JOBS" '2 2'
  exits 1 size_jobs 128 4095
  says '4095 MiB of memory is available'
}

# Sources

test_a_download_that_breaks_off_is_continued_and_kept() {
  exits 1 host_build --source "$URL/cut/llvm.tar.gz" --sha256 "$SUM"
  says 'cannot download'
  exits 0 host_build --source "$URL/cut/llvm.tar.gz" --sha256 "$SUM"
  exits 0 host_build --source "$URL/cut/llvm.tar.gz" --sha256 "$SUM"
  same "$(grep ^/cut/ "$TOP/requests" | cut -d ' ' -f 2 | paste -sd ' ')" "None bytes=$(($(wc -c <"$ARCHIVE") / 2))-"
}

test_a_server_without_ranges_is_read_from_the_start() {
  exits 1 host_build --source "$URL/absent.tar.gz" --sha256 "$SUM"
  says 404
  head -c 100 "$ARCHIVE" >"prefix.work/download/$SUM.part"
  exits 0 host_build --source "$URL/llvm.tar.gz" --sha256 "$SUM"
}

test_a_wrong_checksum_stops_before_unpacking() {
  exits 1 host_build --source "$URL/llvm.tar.gz" # a mirror is held to the pinned sum
  says "has SHA-256 $SUM, expected"
  same "$(find prefix.work/download -type f)" ''
  cp "$ARCHIVE" llvm-project-22.1.8.src.tar.xz
  exits 1 host_build --source llvm-project-22.1.8.src.tar.xz
  says "has SHA-256 $SUM, expected"
  check test ! -e prefix.work/source
}

test_a_source_that_is_of_another_release_is_refused() {
  refuses 1 "is not the monorepo of LLVM 22" --arch host --source bin
  cp -R "$TOP/llvm-project" newer
  sed -i s/22/20/ newer/cmake/Modules/LLVMVersion.cmake
  refuses 1 'holds LLVM 20.1.8' --arch host --source newer
  head -c 200 "$ARCHIVE" >short.tar.gz
  exits 1 host_build --source short.tar.gz
  says 'cannot unpack'
}

test_another_archive_is_built_afresh() {
  exits 0 host_build --source "$ARCHIVE"
  check test ! -e prefix.work/source/llvm/test
  tar -cf 'other source.tar' -C "$TOP" llvm-project
  exits 0 host_build --source 'other source.tar'
  same "$(grep -c first.o compiled)" 2
}

test_apt_fetches_the_source_without_touching_the_system() {
  local name=llvm-toolchain-22_22.1.8.orig.tar.gz before
  needs apt-get
  put "$TOP/www/apt/Sources" 'Package: llvm-toolchain-22' 'Binary: llvm-22' 'Version: 22.1.8-1' 'Directory: .' \
    'Checksums-Sha256:' " $SUM $(wc -c <"$ARCHIVE") $name"
  cp "$ARCHIVE" "$TOP/www/apt/$name"
  mkdir -p system/etc/apt/{apt.conf,preferences}.d
  put system/etc/apt/sources.list "deb [trusted=yes] $URL/no-sources ./"
  put system/etc/apt/sources.list.d/main.sources 'Types: deb' "URIs: $URL/apt" 'Suites: ./' 'Trusted: yes'
  touch system/status
  put apt.conf "Dir \"$PWD/system\"; Dir::State::status \"$PWD/system/status\";" \
    "APT::Update::Post-Invoke { \"touch $PWD/system/hook\"; }; APT::Update::Pre-Invoke { \"touch $PWD/system/hook\"; };"
  before=$(find system -printf '%p %T@\n')
  APT_CONFIG=$PWD/apt.conf exits 0 host_build --source apt
  says "SHA-256 $SUM"
  same "$(find system -printf '%p %T@\n')" "$before"
}

# Whole runs

test_a_build_compiles_for_each_gpu_and_runs_on_those_present() {
  make_vendor 'vendor files' 12.4
  program bin/nvidia-smi 'echo 5.0'
  program bin/uname 'echo Linux x86_64'
  exits 0 build --arch sm_52,gfx700,sm_50 --cuda-path 'vendor files' --rocm-device-lib-path 'vendor files' --jobs 1
  says '100% ['
  same "$(cached compiler LLVM_TARGETS_TO_BUILD) $(cached compiler LLVM_PARALLEL_LINK_JOBS)" 'X86;AMDGPU;NVPTX 1'
  same "$(grep -o 'arch=[^ ]*' linked | paste -sd ' ')" 'arch=gfx700 arch=sm_50 arch=sm_52'
  same "$(paste -sd , ran)" 'host cpu mandatory,sm_50 gpu mandatory'
  holds prefix.work/summary.txt 'sm_52: compiled, not run'
  holds prefix/cuda/include/cuda.h 'CUDA_VERSION 12040'
  check test -f prefix/lib/amdgcn/bitcode/ocml.bc -a -x prefix/cuda/bin/ptxas
  check test -f prefix/lib/amdgcn-amd-amdhsa/libompdevice.a -a -f prefix/lib/nvptx64-nvidia-cuda/libompdevice.a
  holds prefix/bin/x86_64-pc-linux-gnu.cfg '-Xoffload-linker-amdgcn-amd-amdhsa -L<CFGDIR>/../lib/amdgcn-amd-amdhsa'
}

test_llvm_19_gets_a_device_runtime_for_each_gpu() {
  make_vendor vendor 12.4
  make_tree_of_19
  exits 0 build --llvm 19 --source older --arch sm_52,gfx700 --cuda-path vendor --rocm-device-lib-path vendor
  same "$(cached offload LIBOMPTARGET_DEVICE_ARCHITECTURES)" 'gfx700;sm_52'
  check test -f prefix/lib/devicertl.a -a -f prefix/lib/libomptarget.so
}

test_the_setup_files_select_the_new_compiler() {
  make_vendor cuda 12.9
  exits 0 build --arch sm_50 --cuda-path cuda
  put show.cmake 'include($ENV{CMAKE_TOOLCHAIN_FILE})' 'message("${CMAKE_CXX_COMPILER} ${FERRY_CUDA_PATH}")'
  exits 0 /bin/sh -c '. prefix/env.sh; command -v clang++; cmake -P show.cmake'
  same "$OUT" "$PWD/prefix/bin/clang++"$'\n'"$PWD/prefix/bin/clang++ $PWD/prefix/cuda"
  program prefix/bin/clang # a second run must not take the result for its host compiler
  PATH=$PWD/prefix/bin:$PATH exits 0 host_build --dry-run
  says "$TOP/bin/c++"
}

test_an_aarch64_host_gets_its_back_end_and_pinned_packages_once() {
  make_vendor package 12.9
  program bin/uname 'echo Linux aarch64'
  program bin/micromamba 'echo "$CONDA_SUBDIR $*" >>"$CASE/fetched"' 'cp -R "$CASE/package" "$4"'
  exits 0 build --arch sm_50
  exits 0 build --arch sm_50
  same "$(cached compiler LLVM_TARGETS_TO_BUILD)" 'AArch64;NVPTX'
  check grep -q '^linux-aarch64 .* conda-forge .*cuda-nvcc-tools=12' fetched
  same "$(wc -l <fetched)" 1
  holds prefix/bin/aarch64-unknown-linux-gnu.cfg --cuda-path
}

test_a_killed_build_stops_its_jobs_and_resumes() {
  touch hold
  "$SCRIPTS/build_llvm.sh" --prefix prefix --source "$ARCHIVE" --arch host &>/dev/null &
  trap 'rm -f hold' EXIT
  eventually grep -qs second.o compiled
  exits 1 host_build --source "$ARCHIVE"
  says 'another build'
  kill -KILL $!
  eventually flock --nonblock prefix.work/lock bash -c :
  rm hold
  put prefix/notes mine
  exits 0 host_build --source "$ARCHIVE"
  same "$(paste -sd ' ' compiled)" 'first.o second.o second.o'
  check grep -qE '^runs +2$' prefix.work/summary.txt
  holds prefix/notes mine
}

test_a_failed_step_shows_its_error() {
  touch break
  exits 1 host_build
  says 'error: no first.o today'
  says "the log is $PWD/prefix.work/build.log"
}

test_a_program_that_fails_fails_the_build() {
  exits 0 host_build
  ON_RUN='echo wrong sum; exit 1' exits 1 host_build
  says 'its program for host failed: wrong sum'
  check test ! -e prefix.work/summary.txt
}

test_runtimes_only_builds_against_the_installed_llvm() {
  refuses 1 'PATH has no llvm-config-22' --arch host --runtimes-only
  make_installed_llvm 18.1.8
  refuses 1 'is version 18.1.8' --arch host --runtimes-only
  make_installed_llvm 19.1.7
  refuses 1 'needs LLVM 22' --arch host --runtimes-only # which its source is
  make_installed_llvm 22.1.8
  exits 0 host_build --runtimes-only
  check test -f prefix/lib/libomptarget.so -a -f prefix/lib/libomp.so -a ! -e compiled
  same "$(cached offload FERRY_LLVM_DIR)" "$PWD/installed/cmake"
  holds linked "--config=$PWD/prefix/bin/"
  exits 1 host_build
  says 'is in use as a runtimes prefix'
}

test_the_script_runs_from_a_path_with_spaces() {
  cp -R "$SCRIPTS" 'my scripts'
  SCRIPTS="$PWD/my scripts" exits 0 host_build
}

# The parts that need a real process or compiler

test_the_meter_keeps_the_status_and_the_largest_process() {
  local peak
  exits 3 python3 "$SCRIPTS/llvm/meter.py" record $$ /bin/sh -c 'python3 -c "b\"x\" * (100 << 20)"; exit 3'
  read -r _ _ peak <record
  check test "$peak" -gt $((100 << 10)) -a "$peak" -lt $((200 << 10))
}

test_a_source_that_clashes_with_the_precompiled_header_is_compiled_without() {
  local i
  needs clang++-19
  put src/common.h '#pragma once' 'struct Common {};' '#ifdef WIDE' 'struct Wide {};' '#endif'
  for i in 1 2 3 4 5; do put "src/$i.cpp" '#include "common.h"'; done
  put src/clash.cpp 'struct Common { int other; };'
  put src/macro.cpp '#define WIDE' '#include "common.h"' 'Wide wide;'
  put src/CMakeLists.txt 'cmake_minimum_required(VERSION 3.20)' 'project(LLVM CXX)' 'file(GLOB all *.cpp)' \
    'add_library(all_of_them OBJECT ${all})' \
    'set_source_files_properties(${all} PROPERTIES COMPILE_FLAGS -fno-exceptions)'
  PATH=$REAL_PATH
  CXX=clang++-19 exits 0 cmake -S src -B out -G Ninja \
    "-DCMAKE_PROJECT_LLVM_INCLUDE=$SCRIPTS/llvm/cmake/precompile.cmake"
  exits 0 ninja -C out
  same "$(grep ^compiling <<<"$OUT")" "compiling $PWD/src/clash.cpp without the precompiled header"
}

test_the_offload_check_does_not_take_a_cpu_for_a_gpu() {
  local lib
  needs clang-linker-wrapper-19
  PATH=$REAL_PATH
  lib=$(llvm-config-19 --libdir)
  [[ -f $lib/libomptarget.so ]] || exit "$SKIPPED"
  exits 0 clang++-19 -fopenmp "-fopenmp-targets=$(clang++-19 -dumpmachine)" "-L$lib" "-Wl,-rpath,$lib" \
    "$SCRIPTS/llvm/offload_check.cpp" -o check
  exits 0 ./check cpu
  exits 1 ./check gpu
  OMP_TARGET_OFFLOAD=disabled exits 1 ./check cpu
}

run_test() {
  mkdir -p "$TOP/$1/bin"
  (cd "$TOP/$1" && export CASE=$PWD HOME=$PWD PATH=$PWD/bin:$TOP/bin && "$1") &>"$TOP/$1.output"
  case $? in
    0) echo "ok      $1" ;;
    "$SKIPPED") echo "skipped $1: a tool is missing" ;;
    *) printf 'FAILED  %s\n%s\n' "$1" "$(<"$TOP/$1.output")" && return ;;
  esac
  touch "$TOP/$1.sound"
}

unset CC CXX CONDA_EXE APT_CONFIG OMP_TARGET_OFFLOAD CMAKE_TOOLCHAIN_FILE {http,all}_proxy {HTTP,ALL}_PROXY
export LC_ALL=C
make_tree
make_path
start_server
tests=("$@") runners=()
(($#)) || mapfile -t tests < <(compgen -A function test_)
for name in "${tests[@]}"; do
  while (($(jobs -rp | wc -l) > 3)); do wait -n; done # three tests beside the server
  run_test "$name" &
  runners+=($!)
done
wait "${runners[@]}" 2>/dev/null
same "$(find "$TOP" -maxdepth 1 -name '*.sound' | wc -l) passed or skipped" "${#tests[@]} passed or skipped"
