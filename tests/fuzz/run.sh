#!/usr/bin/env bash
# Usage: tests/fuzz/run.sh [SECONDS]
# Fuzzes the config, safetensors and GGUF readers with libFuzzer, under ASan and UBSan, for 300 seconds by default.
set -euo pipefail
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/../../scripts/lib/common.sh"
help_or_refuse 1 "$@"
"$ROOT/scripts/setup.sh" test
cd "$ROOT"
mkdir -p build-fuzz/corpus
clang++-19 -std=c++20 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -DFMT_HEADER_ONLY \
  -I. -Ioffload/include -Iops/include -Ilib/include -o build-fuzz/fuzzer \
  tests/fuzz/fuzzer.cpp lib/checkpoint/{gguf,json,names,quantization,safetensors,stored,tensor_index}.cpp \
  lib/model/{,generation_,gguf_}config.cpp \
  lib/model/families/{,common/}*.cpp offload/files/file.cpp offload/{text,view}.cpp

for config in tests/data/*/config.json; do
  { printf c && tr -d ' \n' <"$config"; } >"build-fuzz/corpus/${config//\//-}"
done
header='{"a":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},"b":{"dtype":"BF16","shape":[],"data_offsets":[24,26]}}'
printf 'h%s' "$header" >build-fuzz/corpus/header
printf 's\x70\0\0\0\0\0\0\0%s%26s' "$header" '' >build-fuzz/corpus/file
PYTHONPATH=tests/tools:tests/python FERRY_BIN='' FERRY_CHECKPOINTS='' .deps/python/bin/python - <<'END'
from pathlib import Path
from gguf_files import convert, write
for name in "odd-llama gpt-oss granitemoe glm4-moe odd-deepseek-v2 glm-dsa-shared deepseek-v4-fp4".split():
    metadata, arrays = convert(Path("tests/data", name))
    write(f"build-fuzz/corpus/{name}", metadata, {"token_embd.weight": arrays["token_embd.weight"][:1]})
END
build-fuzz/fuzzer -max_total_time="${1:-300}" -artifact_prefix=build-fuzz/ build-fuzz/corpus
