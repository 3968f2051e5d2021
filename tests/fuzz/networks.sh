#!/usr/bin/env bash
# Usage: tests/fuzz/networks.sh [SECONDS]
# Fuzzes ferry::Network with libFuzzer, under ASan and UBSan, for 300 seconds by default. It starts from the tests'
# networks and ONNX's node tests.
set -euo pipefail
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/../../scripts/lib/common.sh"
help_or_refuse 1 "$@"
"$ROOT/scripts/setup.sh" test
cd "$ROOT"
readonly work=build-fuzz/networks
flags=(-O1 -gline-tables-only '-fsanitize=address,undefined' -fno-sanitize-recover=all)
cmake -S . -B "$work" -G Ninja -DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_UNITY_BUILD=ON -DFERRY_BUILD_TOOLS=OFF \
  -DCMAKE_CXX_FLAGS_RELEASE="${flags[*]} -fsanitize=fuzzer-no-link" >/dev/null
cmake --build "$work" --target ferry_omp
clang++-19 -std=c++20 "${flags[@]}" -fsanitize=fuzzer -I. -Ioffload/include -Ilib/include -o "$work/fuzzer" \
  tests/fuzz/network_fuzzer.cpp -L"$work/lib" -lferry_omp -Wl,-rpath,"$ROOT/$work/lib"

mkdir -p "$work/corpus"
for model in tests/data/networks/*/{script,dynamo-f64}.onnx; do cp "$model" "$work/corpus/${model//\//-}"; done
.deps/python/bin/python -W ignore - "$work/corpus" <<'END'
import sys, onnx
from onnx.backend.test.case import node
for case in node.collect_testcases(None):
    # With the other inputs as initializers, their values get fuzzed too.
    for port, value in list(zip(case.model.graph.input, case.data_sets[0][0]))[1:]:
        if getattr(value, "size", 99) < 99:
            case.model.graph.initializer.append(onnx.numpy_helper.from_array(value, port.name))
    onnx.save(case.model, f"{sys.argv[1]}/{case.name}")
END
ASAN_OPTIONS=allocator_may_return_null=1:max_allocation_size_mb=256 "$work/fuzzer" -max_total_time="${1:-300}" -max_len=20000 \
  -malloc_limit_mb=100000000 -timeout=60 -artifact_prefix="$work/" "$work/corpus"
