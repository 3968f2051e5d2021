#!/usr/bin/env bash
# Usage: scripts/bundle.sh [ARCHIVE]
# Packs the libraries, programs, tests and a small OpenMP runtime into ARCHIVE (dist/ferry.tar.xz), and prints its path.
# It unpacks to ferry/ anywhere on a GPU node, and needs no compiler there. It is built for this node's GPUs, for those
# in FERRY_GPU_ARCHS, or else for sm_90 and gfx942. The runtime is built once, in ~/.cache/ferry.
set -euo pipefail
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"
help_or_refuse 1 "$@"

archive=$(realpath -m -- "${1:-$ROOT/dist/ferry.tar.xz}")
[[ ! -d $archive ]] || die "$archive is a folder; expected the name of the archive"
[[ ! -s $archive ]] || tar -tJf "$archive" ferry/COMMIT &>/dev/null ||
  die "$archive is not a bundle, so it is not replaced; name another, or remove it first"
mkdir -p "${archive%/*}"

runtime=$(build_runtime) # Debian's needs all of LLVM as a shared library
build bundle build-bundle "-DFERRY_GPU_ARCHS=$(gpu_archs)"

stage=$(mktemp -d)
draft=${archive%/*}/.ferry-$$.part
trap 'rm -rf "$stage" "$draft"' EXIT
tree=$stage/ferry
mkdir -p "$tree"/{lib,tests,benchmarks}
cd "$ROOT/build-bundle"
cp -r bin libexec "$tree"
cp -P lib/*.so* "$runtime"/lib/libomp{,target}.so* "$tree/lib"
find tests examples -maxdepth 1 -type f -executable -exec cp -t "$tree/tests" {} +
cd "$ROOT"
cp -r lib/python "$tree"
cp -r tests/data tests/{tools,python,hardware}/*.py examples/{*.py,closure/closure.onnx} tests/hardware/run.sh "$tree/tests"
cp -r benchmarks/{compare.py,llama_cpp.py,networks.py,sweep.py,sweeping,peers,node_report.py,reporting} "$tree/benchmarks"
cp LICENSE "$tree"
cp -L "$(ldd build-bundle/bin/ferry-bench | awk '/libbenchmark/ { print $3 }')" "$tree/lib"
find "$tree" -name __pycache__ -prune -exec rm -r {} +

# The commit, and "modified" if the sources differ from it.
{ git rev-parse HEAD && if [[ $(git status --porcelain) ]]; then echo modified; fi; } >"$tree/COMMIT" 2>/dev/null ||
  echo unknown >"$tree/COMMIT"

while IFS= read -r -d '' file; do
  [[ $(head -c 4 "$file") == $'\x7fELF' ]] || continue
  strip --strip-unneeded "$file"
  # shellcheck disable=SC2016  # $ORIGIN is the dynamic linker's
  patchelf --set-rpath '$ORIGIN/../lib' "$file"
done < <(find "$tree"/{bin,lib,libexec,tests} -maxdepth 1 -type f -print0)

tar -C "$stage" --owner=0 --group=0 -c ferry | xz -T0 -3 >"$draft"
[[ ! -e $archive ]] || chmod --reference="$archive" "$draft"
mv "$draft" "$archive"
say "$(du -m "$archive" | cut -f1) MiB"
echo "$archive"
