#!/usr/bin/env bash
# Usage: tests/run.sh [--sanitize] [gpu:N|vulkan:N], from an unpacked bundle.
# Runs the tests and the examples on a GPU, against each library. With --sanitize, runs the library's tests under
# compute-sanitizer's memory check instead, and the tuned kernels under its race check. A Vulkan device gets the tests
# of all that has shaders.
set -euo pipefail
cd "$(dirname "$0")"
sanitize=false
[[ ${1-} != --sanitize ]] || { sanitize=true && shift; }
export FERRY_TEST_DEVICE=${1:-gpu:0} FERRY_BIN=$PWD/../bin FERRY_CHECKPOINTS=$PWD/data

status=0
run() {
  echo "== $*"
  "$@" || status=1
}

# Fails too if the OpenMP runtime complains, as it does when it is shut down after the driver.
# shellcheck disable=SC2317  # called through run
cleanly() {
  local said
  said=$("$@" 2>&1) && echo "$said" && [[ $said != *"CUDA error"* ]] && return
  echo "$said" >&2
  return 1
}

# run_if CONDITION COMMAND...
run_if() {
  if bash -c "$1" &>/dev/null; then run "${@:2}"; else echo "== skipped: ${*:2}, which needs: $1"; fi
}

# under_sanitizer FLAVOUR SELECTION [OPTION...]. libomptarget starts CUDA as Ferry's library is initialised, and the
# sanitizer gives up if that comes before its own start. Of preloaded libraries the first is initialised last.
under_sanitizer() {
  # shellcheck disable=SC2016  # for the inner shell
  run compute-sanitizer --target-processes all --error-exitcode 1 "${@:3}" \
    sh -c 'LD_PRELOAD=$0:$LD_PRELOAD exec "$@"' "../lib/libferry_$1.so" "./ferry-tests-$1" "$2"
}

shopt -s extglob
if [[ $FERRY_TEST_DEVICE == vulkan* ]]; then
  run ./ferry-tests-vulkan '~[host]~[gemm]~[convolution]~[arithmetic]~[network]~[exchange]'
elif $sanitize; then
  for tests in ./ferry-tests-!(vulkan); do under_sanitizer "${tests##*-}" '*,[.large]'; done
  small='[attention]~[large],[cache]~[large],[indexer],[top_k]~[long],[moe]~[large],the tuned linear*'
  small+=',[fused_step],[norm]~[long],[sampling],[step]~[long]'
  [[ ! -e ferry-tests-hip ]] || under_sanitizer hip "$small" --tool racecheck --kernel-name kns=tuned
else
  for tests in ./ferry-tests-!(vulkan); do run "$tests" '*,[.large],[.soak]'; done
  for example in ./heat-closure-* ./own-memory* ./surrogate; do run cleanly "$example" "$FERRY_TEST_DEVICE"; done
  run ./closure-solver closure.onnx host  # its own target regions are built for no GPU
  [[ ! -e own-stream ]] || run ./own-stream
  model=data/odd-llama
  run ./fortran-module-test "$model" "$(../bin/ferry-run --model "$model" --tokens 1,5,7 --max-new 8 --ignore-eos --device host)"
  run python3 ferry_run_test.py
  run python3 ferry_bench_test.py
  run python3 ferry_quantize_test.py
  run python3 ferry_bench_node_test.py
  run python3 devices_test.py
  run_if 'command -v mpirun' python3 mpi_test.py
  libraries=(../lib/libferry_{hip,omp}.so)
  export PYTHONPATH=$PWD/../python FERRY_LIBRARY=$PWD/${libraries[0]}
  [[ -e $FERRY_LIBRARY ]] || FERRY_LIBRARY=$PWD/${libraries[1]}
  run python3 torch_test.py
  run python3 checkpoints_test.py
  run python3 families_test.py
  run python3 decoder_test.py
  run_if 'python3 -c "import jinja2, tokenizers"' python3 chat_test.py
fi
exit $status
