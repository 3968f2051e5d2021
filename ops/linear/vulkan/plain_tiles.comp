// A product of many tokens by f32 multiply-adds. 256 threads have 64 rows and kTokens tokens, and each has four of
// the rows.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/linear/vulkan/product.glsl"

const int kRows = 64, kEach = kTokens / 16, kPitch = 9;
shared vec4 staged[(kRows + kTokens) * kPitch];  // a piece of each row, and then of each token

void main() {
  load_table(a.w.table);
  const Tile tile = find_tile(kRows, true);
  if (tile.count <= 0) return;
  // Two threads stage a line. A thread's rows lie 16 lines apart, so that neighbours read different banks.
  const int line = thread() / 2, second = thread() % 2, across = thread() % 16, down = thread() / 16;
  const Row row = row_at(tile, line % 16 * 4 + line / 16 % 4);
  const Address x = x_of(tile, token_at(tile, max(line - kRows, 0), true));
  vec4 sums[kEach];
  [[unroll]] for (int t = 0; t < kEach; ++t)
    sums[t] = vec4(0);

  [[dont_unroll]] for (int piece = tile.begin; piece < tile.end; ++piece) {
    barrier();
    if (line < kRows + kTokens) {
      const mat4 values =
          line < kRows ? weights_of(a.w, row, piece, second, 1) : sixteen_of(kXType, x, piece, second, a.w.columns);
      [[unroll]] for (int i = 0; i < 4; ++i)
        staged[line * kPitch + 4 * second + i] = values[i];
    }
    barrier();
    for (int k = 0; k < 8; ++k) {
      mat4 w;
      [[unroll]] for (int r = 0; r < 4; ++r)
        w[r] = staged[(16 * r + across) * kPitch + k];
      [[unroll]] for (int t = 0; t < kEach; ++t)
        sums[t] += staged[(kRows + 16 * t + down) * kPitch + k] * w;
    }
  }

  [[unroll]] for (int t = 0; t < kEach; ++t) {
    if (16 * t + down >= tile.count) break;
    const int token = token_at(tile, 16 * t + down, true);
    [[dont_unroll]] for (int r = 0; r < 4; r += 2)
      hand_in(tile, token, 4 * across + r, r == 0 ? sums[t].xy : sums[t].zw);
  }
}
