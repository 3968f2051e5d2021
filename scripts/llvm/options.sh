# shellcheck shell=bash disable=SC2034  # read by the other files
# The command line.

usage() {
  cat <<EOF
Usage: build_llvm.sh [OPTION]...

Builds LLVM $LLVM_VERSION for OpenMP offload, without root, and tests it.
After an interruption, the same command resumes.

  --prefix DIR      where to install: new, empty, or from an earlier run
                    (default: ~/ferry-toolchain, or ~/ferry-runtimes)
  --work DIR        where to build (default: the prefix with .work appended)
  --arch LIST       GPUs, such as gfx90a,sm_90, or 'host' for none (default: this node's)
  --llvm MAJOR      the release: ${LLVM_MAJORS[*]} (default: that of --source, else the first,
                    or with --runtimes-only the first that is installed)
  --source SOURCE   an archive, a tree, a mirror's URL, or 'apt' for the distribution's
                    source package (default: the release on GitHub)
  --sha256 SUM      the checksum of an archive or URL other than that release
  --runtimes-only   build only the runtimes, for the LLVM whose llvm-config is on PATH
  --cuda-path DIR   take ptxas, nvlink and libdevice from this CUDA toolkit
  --rocm-device-lib-path DIR
                    take the ROCm device libraries from here
                    (default for both: pinned packages, by micromamba, mamba or conda)
  --jobs N          run at most N jobs (default: what the CPUs and memory allow)
  --dry-run         check everything and print the plan; write nothing
  --help            print this

CC and CXX choose the host compiler. Exit status: 0 done, 1 failed, 2 bad command line.
EOF
}

# These paths end up in linker flags and CMake lists, where blanks, commas and semicolons split them.
check_plain_path() {
  [[ $2 =~ ^[[:alnum:]/._+~@-]+$ ]] ||
    misuse "$1 '$2': LLVM's build cannot take spaces in this path, nor punctuation other than / . _ + ~ @ -"
}

set_option() {
  [[ $2 && $2 != --* ]] || misuse "$1 needs a value"
  case $1 in
    --prefix) PREFIX=$2 ;;
    --work) WORK=$2 ;;
    --arch) ARCH_LIST+=${ARCH_LIST:+,}$2 ;;
    --llvm) RELEASE=$2 ;;
    --source) SOURCE=$2 ;;
    --sha256) SHA256=${2,,} ;;
    --cuda-path) CUDA_FROM=$2 ;;
    --rocm-device-lib-path) ROCM_FROM=$2 ;;
    --jobs) MAX_JOBS=$2 ;;
  esac
}

parse_options() {
  PREFIX='' WORK='' ARCH_LIST='' RELEASE='' SOURCE='' SHA256='' CUDA_FROM='' ROCM_FROM='' MAX_JOBS=''
  RUNTIMES_ONLY=0 DRY_RUN=0 PRODUCT=toolchain
  while (($#)); do
    case ${1%%=*} in
      --prefix | --work | --arch | --llvm | --source | --sha256 | --cuda-path | --rocm-device-lib-path | --jobs)
        if [[ $1 == *=* ]]; then
          set_option "${1%%=*}" "${1#*=}"
        else
          set_option "$1" "${2-}"
          shift
        fi
        ;;
      *)
        case $1 in
          --runtimes-only) RUNTIMES_ONLY=1 PRODUCT=runtimes ;;
          --dry-run) DRY_RUN=1 ;;
          -h | --help) usage && exit ;;
          *) misuse "unknown option '$1'" ;;
        esac
        ;;
    esac
    shift
  done

  RELEASE=${RELEASE:-$(release_of_source)}
  if [[ -z $RELEASE ]] && ((RUNTIMES_ONLY)); then RELEASE=$(installed_release); fi
  contains "${RELEASE:=$LLVM_MAJOR}" "${LLVM_MAJORS[@]}" || misuse "--llvm takes one of ${LLVM_MAJORS[*]}, not '$RELEASE'"
  pin_llvm "$RELEASE"
  SOURCE=${SOURCE:-$LLVM_URL}
  [[ $MAX_JOBS =~ ^([1-9][0-9]{0,5})?$ ]] || misuse "--jobs takes a positive number, not '$MAX_JOBS'"
  [[ $SHA256 =~ ^([0-9a-f]{64})?$ ]] || misuse "--sha256 takes 64 hexadecimal digits, not '$SHA256'"
  [[ $PREFIX || ${HOME-} ]] || misuse "HOME is not set, so --prefix is needed"
  [[ $PREFIX != \~* && $WORK != \~* ]] || misuse "the shell left a ~ in --prefix or --work unexpanded; write \$HOME"
  PREFIX=$(realpath -m -- "${PREFIX:-$HOME/ferry-$PRODUCT}")
  WORK=$(realpath -m -- "${WORK:-$PREFIX.work}")
  check_plain_path --prefix "$PREFIX"
  check_plain_path --work "$WORK"
  [[ $PREFIX/ != "$WORK"/* && $WORK/ != "$PREFIX"/* ]] || misuse "neither of --prefix and --work may lie in the other"
}
