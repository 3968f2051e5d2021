// A product of many bf16 tokens on cooperative matrices. Two threads decode each row, and subgroups stand four across
// the rows and two across the tokens.
//
// Each token and each row is brought into f16's range by a power of two. A row's follows from its first weights that
// are not zero, and leaves room for ones 128 times as large. If a sum is not finite, the tile starts again with each
// row's largest.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/matrices.glsl"
#include "ops/linear/vulkan/product.glsl"

layout(constant_id = 17) const int kPieces = 2;  // of a step along the columns: 1 or 2
layout(constant_id = 18) const int kTerms = 1;   // of f16 that make a weight

const int kRows = kThreads / 2, kDown = kTokens / 2 / kM, kAcross = kSubgroup / kN;
const int kPitch = 4 * kPieces + 1, kTokensAt = kTerms * kRows * kPitch, kPatch = kM * kSubgroup / 4;
const int kStaged = kTokensAt + kTokens * kPitch > 8 * kPatch ? kTokensAt + kTokens* kPitch : 8 * kPatch;
const int kLeast = -112;  // of the exponents, so that each factor is a number

shared uvec4 staged[kStaged];  // the rows' terms and the tokens; and at the end, a patch of sums for each subgroup
shared Address token_starts[kTokens];
shared int row_exponents[kRows], token_exponents[kTokens];  // of what a staged 1 stands for
shared bool is_spoilt;

int exponent_of_row(Tile tile, Row row, bool of_all) {
  uint peak = 0;
  [[dont_unroll]] for (int piece = tile.begin; piece < tile.end && (of_all || peak == 0); ++piece) {
    const mat4 w = weights_of(a.w, row, piece, thread() % 2, 1);
    const uvec4 peaks = max(max(floatBitsToUint(w[0]) << 1, floatBitsToUint(w[1]) << 1),
                            max(floatBitsToUint(w[2]) << 1, floatBitsToUint(w[3]) << 1));
    peak = max(peak, max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)));
  }
  return max(int(max(peak, subgroupShuffleXor(peak, 1)) >> 24) - 127 - (of_all ? 14 : 7), kLeast);
}

void stage(Tile tile, Row row, float factor, int first_piece) {
  [[unroll]] for (int i = 0; i < kPieces; ++i) {
    const int run = thread() % 2 * kPieces + i, piece = first_piece + (kPieces == 2 ? thread() % 2 : 0);
    const mat4 w =
        weights_of(a.w, row, min(piece, tile.end - 1), kPieces == 2 ? i : run, piece < tile.end ? factor : 0);
    [[unroll]] for (int j = 0; j < 2; ++j) {
      const int at = thread() / 2 * kPitch + 2 * run + j;
      const mat2x4 own = mat2x4(w[2 * j], w[2 * j + 1]);
      staged[at] = to_halves(kTerms == 2 ? leading(own) : own);
      if (kTerms == 2) staged[kRows * kPitch + at] = to_halves(own - leading(own));
    }
  }
  [[unroll]] for (int first = 0; first < kTokens * 4 * kPieces; first += kThreads) {
    const int token = (first + thread()) / (4 * kPieces), eighth = thread() % (4 * kPieces),
              column = 32 * first_piece + 8 * eighth;
    if (first + kThreads > kTokens * 4 * kPieces && token >= kTokens) break;
    const mat2x4 x =
        read_eight(kBf16, kWhole, token_starts[token], kWhole ? min(column, a.w.columns - 8) : column, a.w.columns);
    staged[kTokensAt + token * kPitch + eighth] =
        column < a.w.columns ? to_halves(x * power_of_two(-token_exponents[token])) : uvec4(0);
  }
}

void main() {
  load_table(a.w.table);
  const Tile tile = find_tile(kRows, true);
  if (tile.count <= 0) return;
  if (thread() < kTokens) {
    const int token = token_at(tile, thread(), true);
    token_starts[thread()] = x_of(tile, token);
    token_exponents[thread()] =
        max(INTEGER(a.exponents, Index(tile.batch) * a.tokens + token / a.fan_out) - 14, kLeast);
  }
  if (thread() == 0) is_spoilt = false;
  const Row row = row_at(tile, thread() / 2);
  const int first_row = int(gl_SubgroupID) % 4 * kSubgroup, first_token = int(gl_SubgroupID) / 4 * kDown * kM;

  Sums sums[kDown * kAcross];
  [[dont_unroll]] for (int attempt = 0; attempt < 2; ++attempt) {
    const int exponent = exponent_of_row(tile, row, attempt > 0);
    if (thread() % 2 == 0) row_exponents[thread() / 2] = exponent;
    [[unroll]] for (int s = 0; s < kDown * kAcross; ++s)
      sums[s] = Sums(0);
    barrier();
    [[dont_unroll]] for (int piece = tile.begin; piece < tile.end; piece += kPieces) {
      stage(tile, row, power_of_two(-exponent), piece);
      barrier();
      for (int k = 0; k < 4 * kPieces * kTerms; k += kK / 8) {
        const int term = k / (4 * kPieces), eighth = k % (4 * kPieces);
        Right w[kAcross];
        [[unroll]] for (int j = 0; j < kAcross; ++j)
          coopMatLoad(w[j], staged, (term * kRows + first_row + j * kN) * kPitch + eighth, kPitch, kByColumns);
        [[unroll]] for (int i = 0; i < kDown; ++i) {
          Left x;
          coopMatLoad(x, staged, kTokensAt + (first_token + i * kM) * kPitch + eighth, kPitch, kByRows);
          [[unroll]] for (int j = 0; j < kAcross; ++j)
            sums[i * kAcross + j] = coopMatMulAdd(x, w[j], sums[i * kAcross + j]);
        }
      }
      barrier();
    }
    // An infinite weight spoils the sum of every token.
    float probe = 0;
    [[unroll]] for (int j = 0; j < kAcross; ++j) {
      [[unroll]] for (int e = 0; e < sums[j].length(); ++e)
        probe += sums[j][e];
    }
    if (attempt == 0 && exponent_of(probe) == 128) is_spoilt = true;
    barrier();
    if (!is_spoilt) break;
  }

  const int patch_at = int(gl_SubgroupID) * kPatch;
  [[unroll]] for (int i = 0; i < kDown; ++i) {
    subgroup_barrier();
    [[unroll]] for (int j = 0; j < kAcross; ++j)
      coopMatStore(sums[i * kAcross + j], staged, patch_at + j * kN / 4, kSubgroup / 4, kByRows);
    subgroup_barrier();
    [[dont_unroll]] for (int pair = int(gl_SubgroupInvocationID); pair < 2 * kPatch; pair += kSubgroup) {
      const int place = first_token + i * kM + 2 * pair / kSubgroup, own = first_row + 2 * pair % kSubgroup;
      if (place >= tile.count) break;
      const vec2 raw = uintBitsToFloat(pair % 2 == 0 ? staged[patch_at + pair / 2].xy : staged[patch_at + pair / 2].zw);
      hand_in(tile, token_at(tile, place, true), own,
              vec2(times_power(raw.x, token_exponents[place] + row_exponents[own]),
                   times_power(raw.y, token_exponents[place] + row_exponents[own + 1])));
    }
  }
}
