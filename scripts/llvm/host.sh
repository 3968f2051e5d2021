# shellcheck shell=bash disable=SC2034  # read by the other files
# The machine's kind, and the tools, compiler and installed LLVM that the build starts from.

# A shell that has sourced env.sh must not rebuild the toolchain with itself.
isolate_environment() {
  PATH=:$PATH:
  while [[ $PATH == *:"$PREFIX"/bin:* ]]; do PATH=${PATH/:"$PREFIX"\/bin:/:}; done
  PATH=${PATH:1:-1}
  unset CMAKE_TOOLCHAIN_FILE DESTDIR
  export PYTHONDONTWRITEBYTECODE=1 # a --source tree stays as it was
}

identify_host() {
  local host
  host=$(uname -sm)
  case $host in
    'Linux x86_64') HOST_TARGET=X86 HOST_TRIPLE=x86_64-pc-linux-gnu ;;
    'Linux aarch64') HOST_TARGET=AArch64 HOST_TRIPLE=aarch64-unknown-linux-gnu ;;
    *) die "this host is $host; only Linux on x86_64 or aarch64 is supported" ;;
  esac
}

version_at_least() { printf '%s\n' "$2" "$1" | sort --version-sort --check=quiet; }

check_tools() {
  local tool version missing=() tools=(cmake ninja python3 flock timeout)
  [[ $SOURCE_KIND == tree ]] || tools+=(tar sha256sum)
  [[ $SOURCE_KIND != url ]] || tools+=(curl)
  [[ $SOURCE_KIND != apt ]] || tools+=(apt-get apt-config)
  [[ $SOURCE_KIND != apt && $SOURCE != *.xz ]] || tools+=(xz)
  for tool in "${tools[@]}"; do have "$tool" || missing+=("$tool"); done
  ((${#missing[@]} == 0)) || die "missing from PATH: ${missing[*]}"
  version=$(cmake --version | sed -n '1s/.* //p')
  version_at_least "$version" 3.20 || die "cmake is version $version; LLVM needs 3.20 or later"
  version=$(python3 --version 2>&1)
  version_at_least "${version#* }" 3.8 || die "python3 is version ${version#* }; LLVM needs 3.8 or later"
}

# can_link COMPILER [FLAG]...
can_link() {
  "$@" -std=c++17 -x c++ - -o /dev/null &>/dev/null <<<'#include <optional>
    int main() { return *std::optional<int>(0); }'
}

# The real path of a file that the host compiler links, or nothing.
compiler_file() {
  local path
  path=$("$HOST_CXX" "-print-file-name=$1")
  if [[ $path == /* ]]; then realpath "$path"; fi
}

# clang with lld builds LLVM fastest and in the least memory.
choose_host_compiler() {
  local pair library candidates=()
  for pair in "$LLVM_MAJOR" "${LLVM_MAJORS[@]}"; do candidates+=("clang-$pair:clang++-$pair"); done
  candidates+=(clang:clang++ gcc:g++ cc:c++)
  if [[ ${CC-} && ${CXX-} ]]; then
    candidates=("$CC:$CXX")
  elif [[ ${CC-}${CXX-} ]]; then
    complain "warning: CC and CXX count only when both are set"
  fi
  for pair in "${candidates[@]}" ''; do
    [[ $pair ]] || die "no C and C++17 compiler that links a program; tried ${candidates[*]/:/ with }. Set CC and CXX."
    HOST_CC=$(command -v "${pair%:*}") && HOST_CXX=$(command -v "${pair#*:}") && can_link "$HOST_CXX" && break
  done
  HOST_CC=$(realpath -s "$HOST_CC") HOST_CXX=$(realpath -s "$HOST_CXX")
  HOST_KIND=gcc HOST_LINKER='' HOST_RPATH=''
  if [[ $("$HOST_CXX" -dM -E -x c++ /dev/null) == *__clang__* ]]; then HOST_KIND=clang; fi
  if can_link "$HOST_CXX" -fuse-ld=lld; then HOST_LINKER=lld; fi

  # A GCC from a module has its own libstdc++, which must still be found once the module is unloaded.
  library=$(compiler_file libstdc++.so.6)
  if [[ $library && $library != /usr/lib* && $library != /lib* ]]; then HOST_RPATH=${library%/*}; fi
  # clang knows only the usual places and triples of GCC, whose headers and start files it needs.
  library=$(compiler_file crtbegin.o)
  HOST_GCC_DIR=${library%/*}
}

llvm_config() { command -v "llvm-config-$1" || command -v llvm-config; }

# Prints the first release that is installed with its static libraries, if there is one.
installed_release() {
  local major config
  for major in "${LLVM_MAJORS[@]}"; do
    if config=$(llvm_config "$major") && [[ $("$config" --version) == "$major".* ]] &&
      [[ -f $("$config" --libdir)/libLLVMSupport.a ]]; then
      echo "$major" && return
    fi
  done
}

# Sets LLVM_BIN and LLVM_CMAKE_DIR for --runtimes-only.
find_installed_llvm() {
  local config version tool tools=(clang clang++ clang-linker-wrapper "$PACKAGER")
  config=$(llvm_config "$LLVM_MAJOR") ||
    die "--runtimes-only needs LLVM $LLVM_MAJOR installed, and PATH has no llvm-config-$LLVM_MAJOR or llvm-config"
  version=$("$config" --version)
  [[ $version == "$LLVM_MAJOR".* ]] || die "--runtimes-only needs LLVM $LLVM_MAJOR, and $config is version $version"
  LLVM_BIN=$("$config" --bindir)
  LLVM_CMAKE_DIR=$("$config" --cmakedir)
  [[ -f $LLVM_CMAKE_DIR/LLVMConfig.cmake && -f $("$config" --libdir)/libLLVMSupport.a ]] ||
    die "the LLVM of $config lacks its static libraries or CMake files (on Debian, llvm-$LLVM_MAJOR-dev)"
  ((${#ARCHS[@]} == 0)) || tools+=("${DEVICE_RUNTIME_TOOLS[@]}")
  if wants gfx; then tools+=(ld.lld); fi
  for tool in "${tools[@]}"; do
    [[ -x $LLVM_BIN/$tool ]] ||
      die "$LLVM_BIN has no $tool (on Debian, install clang-$LLVM_MAJOR, clang-tools-$LLVM_MAJOR and lld-$LLVM_MAJOR)"
  done
}
