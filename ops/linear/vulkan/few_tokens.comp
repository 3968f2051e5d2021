// A product that streams its weights once for up to four tokens. A team of `lanes` threads has kRows rows, and each
// thread takes the same 32 columns of them all.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/linear/vulkan/product.glsl"

#extension GL_EXT_integer_dot_product : require

layout(constant_id = 17) const int kRows = 4;
layout(constant_id = 18) const bool kDots = false;

const int kSums = kRows * kTokens;  // at most `lanes`
shared float of_threads[kSums * (kThreads + 1)], of_chunks[kThreads];

// Sixteen entries of x as 23-bit integers under one unit, each in three signed bytes.
struct Digits {
  ivec4 low, middle, high;
  float unit, sum;
};

int gather_bytes(ivec4 words, int place) { return pack32(i8vec4(words >> 8 * place)); }

Digits digits_of(mat4 x) {
  const uvec4 peaks = max(max(floatBitsToUint(x[0]) << 1, floatBitsToUint(x[1]) << 1),
                          max(floatBitsToUint(x[2]) << 1, floatBitsToUint(x[3]) << 1));
  const int exponent = max(int(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)) >> 24) - 127, -105);
  Digits digits;
  digits.unit = exponent == 128 ? kNan : power_of_two(exponent - 21);
  digits.sum = dot(x[0] + x[1] + x[2] + x[3], vec4(1));
  [[unroll]] for (int i = 0; i < 4; ++i) {
    // Adding 1.5 * 2^23 rounds. The offset that is then added and flipped carries between signed digits.
    const ivec4 whole =
        floatBitsToInt(x[i] * power_of_two(21 - exponent) + 12582912.0) + (0x8080 - 0x4B400000) ^ 0x8080;
    digits.low[i] = gather_bytes(whole, 0), digits.middle[i] = gather_bytes(whole, 1),
    digits.high[i] = gather_bytes(whole, 2);
  }
  return digits;
}

int dot_bytes(ivec4 x, ivec4 y) {
  return dotPacked4x8EXT(x.x, y.x) + dotPacked4x8EXT(x.y, y.y) + dotPacked4x8EXT(x.z, y.z) + dotPacked4x8EXT(x.w, y.w);
}

float dot_run(Run run, Digits x) {
  const float codes = fma(float(dot_bytes(run.codes, x.high)), 65536.0,
                          float(dot_bytes(run.codes, x.middle) * 256 + dot_bytes(run.codes, x.low)));
  return kOffsetUnitAt < 0 ? codes * x.unit * run.scale : codes * x.unit * run.scale + x.sum * run.offset;
}

float dot_sixteen(mat4 w, mat4 x) { return dot(w[0] * x[0] + w[1] * x[1] + w[2] * x[2] + w[3] * x[3], vec4(1)); }

void main() {
  load_table(a.w.table);
  const int teams = kThreads / a.lanes, team = thread() / a.lanes;
  const Tile tile = find_tile(teams * kRows, false);
  Row rows[kRows];
  Address xs[kTokens];
  float sums[kSums];
  [[unroll]] for (int r = 0; r < kRows; ++r)
    rows[r] = row_at(tile, team * kRows + r);
  [[unroll]] for (int t = 0; t < kTokens; ++t)
    xs[t] = x_of(tile, token_at(tile, t, false));
  [[unroll]] for (int s = 0; s < kSums; ++s)
    sums[s] = 0;

  [[dont_unroll]] for (int piece = thread() - team * a.lanes; piece < tile.end; piece += a.lanes) {
    [[unroll]] for (int second = 0; second < 2; ++second) {
      mat4 x[kTokens];
      Digits digits[kTokens];
      [[unroll]] for (int t = 0; t < kTokens; ++t) {
        x[t] = sixteen_of(kXType, xs[t], piece, second, a.w.columns);
        if (kDots) digits[t] = digits_of(x[t]);
      }
      [[unroll]] for (int r = 0; r < kRows; ++r) {
        if (kDots) {
          const Run run = run_of(rows[r].values, piece, second);
          [[unroll]] for (int t = 0; t < kTokens; ++t)
            sums[t * kRows + r] += dot_run(run, digits[t]);
        } else {
          const mat4 w = weights_of(a.w, rows[r], piece, second, 1);
          [[unroll]] for (int t = 0; t < kTokens; ++t)
            sums[t * kRows + r] += dot_sixteen(w, x[t]);
        }
      }
    }
  }

  // Each thread adds up one sum over a chunk of kSums threads, which costs far less than shuffling them all.
  [[unroll]] for (int s = 0; s < kSums; ++s)
    of_threads[s * (kThreads + 1) + thread()] = sums[s];
  barrier();
  const int own = thread() % kSums;
  float chunk = 0;
  [[unroll]] for (int i = 0; i < kSums; ++i)
    chunk += of_threads[own * (kThreads + 1) + thread() - own + i];
  of_chunks[thread()] = chunk;
  barrier();
  if (thread() - team * a.lanes >= kSums || own % 2 != 0 || own / kRows >= tile.count) return;
  vec2 pair = vec2(0);
  for (int i = 0; i < a.lanes; i += kSums) pair += vec2(of_chunks[thread() + i], of_chunks[thread() + i + 1]);
  finish(tile, tile.first + own / kRows, team * kRows + own % kRows, pair);
}
