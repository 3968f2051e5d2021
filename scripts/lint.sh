#!/usr/bin/env bash
# Usage: scripts/lint.sh
# Runs clang-format, clang-tidy, shellcheck and ruff on all code, and mypy on the Python outside tests/.
set -euo pipefail
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"
help_or_refuse 0 "$@"

"$ROOT/scripts/setup.sh" test
"$ROOT/scripts/setup.sh" lint
cd "$ROOT"
files() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

files '*.c' '*.h' '*.cpp' '*.hpp' '*.hip' '*.comp' '*.glsl' | xargs -0 clang-format-19 --dry-run --Werror
files '*.sh' .ci/run | xargs -0 shellcheck --external-sources
.deps/lint/bin/ruff check --quiet
.deps/lint/bin/ruff format --quiet --check
files '*.py' ':!tests' | xargs -0 .deps/lint/bin/mypy --no-error-summary

# clang-tidy reads each file as a host-only build would compile it, and the kernels as AMD's compiler does, or
# Hopper's own as CUDA.
cmake --preset lint >/dev/null
python3 scripts/lib/tidy.py build-lint
say "The linters found nothing."
