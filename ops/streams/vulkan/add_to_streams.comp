// A thread has eight columns of all of a token's streams.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/common/vulkan/rows.glsl"
#include "ops/streams/vulkan/arguments.h"

FERRY_ARGUMENTS(StreamArguments)

void main() {
  const int pieces = ceil_div(a.hidden, 8), n = a.count;
  const Index token = thread_of_grid() / pieces;
  const int column = 8 * int(thread_of_grid() - token * pieces);
  if (token >= a.tokens) return;
  const Address own = a.mix + 4 * token * (n + n * n);
  const mat2x4 added = read_eight(a.row, token, column, a.hidden);
  mat2x4 before[4];
  [[unroll]] for (int i = 0; i < 4; ++i)
    before[i] = a.starts == 0 && i < n ? read_eight(a.streams, token * n + i, column, a.hidden) : mat2x4(0);
  for (int j = 0; j < n; ++j) {
    mat2x4 sum = a.starts != 0 ? added : added * FLOAT(own, j);
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (a.starts == 0 && i < n) sum += before[i] * FLOAT(own, n + n * i + j);
    }
    write_eight(a.streams, token * n + j, column, a.hidden, sum);
  }
}
