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

layout(constant_id = 18) const int kPieces = 2;  // of a step along the columns: 1 or 2
layout(constant_id = 19) const int kTerms = 1;   // of f16 that make a weight

const int kRows = kThreads / 2, kDown = kTokens / 2 / kM, kAcross = kSubgroup / kN;
const int kPitch = 4 * kPieces + 1, kTokensAt = kTerms * kRows * kPitch, kPatch = kM * kSubgroup / 4;
const int kStaged = kTokensAt + kTokens * kPitch > 8 * kPatch ? kTokensAt + kTokens* kPitch : 8 * kPatch;
const int kLeast = -112;  // of the exponents, so that each factor is a number

shared uvec4 staged[kStaged];  // the rows' terms and the tokens; and at the end, a patch of sums for each subgroup
shared Address token_starts[kTokens];
shared int row_exponents[kRows], token_exponents[kTokens];  // of what a staged 1 stands for
shared int tokens[kTokens];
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

// This thread's part of a step, which it fetches while the step before is multiplied.
const int kEighths = 4 * kPieces, kTokenTurns = (kTokens * kEighths + kThreads - 1) / kThreads;
Fetched weights_held[kPieces];
uvec4 x_held[kTokenTurns];

int piece_of(int first_piece) { return first_piece + (kPieces == 2 ? thread() % 2 : 0); }
int token_of(int turn) { return (turn * kThreads + thread()) / kEighths % kTokens; }
int column_of(int first_piece) { return 32 * first_piece + 8 * (thread() % kEighths); }

void fetch_x(int turn, int column) {
  const Address start = token_starts[token_of(turn)];
  if (kWhole) {
    x_held[turn] = U32x4(start + uint(2 * min(column, a.w.columns - 8))).at;
  } else {
    const mat2x4 x = read_ragged(kBf16, start, column, a.w.columns);
    x_held[turn] = uvec4(to_bf16(x[0]), to_bf16(x[1]));
  }
}

void fetch(Tile tile, Row row, int first_piece) {
  const int piece = min(piece_of(first_piece), tile.end - 1);
  [[unroll]] for (int i = 0; i < kPieces; ++i)
    weights_held[i] = fetch_weights(a.w, row, piece, kPieces == 2 ? i : thread() % 2);
  [[unroll]] for (int turn = 0; turn < kTokenTurns; ++turn)
    fetch_x(turn, column_of(first_piece));
}

void stage_weights(int i, float factor) {
  const mat4 w = widen(weights_held[i], factor);
  [[unroll]] for (int j = 0; j < 2; ++j) {
    const int at = thread() / 2 * kPitch + 2 * (thread() % 2 * kPieces + i) + j;
    const mat2x4 own = mat2x4(w[2 * j], w[2 * j + 1]);
    staged[at] = to_halves(kTerms == 2 ? leading(own) : own);
    if (kTerms == 2) staged[kRows * kPitch + at] = to_halves(own - leading(own));
  }
}

void stage_x(int turn, int column) {
  const int token = token_of(turn);
  if (kTokens * kEighths < kThreads && thread() >= kTokens * kEighths) return;
  staged[kTokensAt + token * kPitch + thread() % kEighths] =
      to_halves(from_narrow(kBf16, x_held[turn]) * (column < a.w.columns ? power_of_two(-token_exponents[token]) : 0));
}

Sums sums[kDown * kAcross];

void multiply_slice(int term, int eighth, int first_row, int first_token) {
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

void main() {
  load_table(a.w.table);
  const Tile tile = find_tile(kRows, true);
  if (tile.count <= 0) return;
  if (thread() < kTokens) {
    const int token = token_at(tile, thread(), true);
    tokens[thread()] = token, token_starts[thread()] = x_of(tile, token);
    token_exponents[thread()] = max(INTEGER(a.exponents, Index(tile.batch) * a.tokens + source_of(token)) - 14, kLeast);
  }
  if (thread() == 0) is_spoilt = false;
  const Row row = row_at(tile, thread() / 2);
  const int first_row = int(gl_SubgroupID) % 4 * kSubgroup, first_token = int(gl_SubgroupID) / 4 * kDown * kM;

  [[dont_unroll]] for (int attempt = 0; attempt < 2; ++attempt) {
    const int exponent = exponent_of_row(tile, row, attempt > 0);
    if (thread() % 2 == 0) row_exponents[thread() / 2] = exponent;
    [[unroll]] for (int s = 0; s < kDown * kAcross; ++s)
      sums[s] = Sums(0);
    barrier();
    if (tile.begin < tile.end) fetch(tile, row, tile.begin);
    [[dont_unroll]] for (int piece = tile.begin; piece < tile.end; piece += kPieces) {
      [[unroll]] for (int i = 0; i < kPieces; ++i)
        stage_weights(i, piece_of(piece) < tile.end ? power_of_two(-exponent) : 0);
      [[unroll]] for (int turn = 0; turn < kTokenTurns; ++turn)
        stage_x(turn, column_of(piece));
      barrier();
      fetch(tile, row, piece + kPieces);
      for (int term = 0; term < kTerms; ++term) {
        [[unroll]] for (int k = 0; k < 8 * kEighths / kK; ++k)
          multiply_slice(term, k * kK / 8, first_row, first_token);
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
  [[dont_unroll]] for (int i = 0; i < kDown; ++i) {
    subgroup_barrier();
    FERRY_REPEAT_18(s, kDown * kAcross,
                    if (s / kAcross == i)
                        coopMatStore(sums[s], staged, patch_at + s % kAcross * kN / 4, kSubgroup / 4, kByRows))
    subgroup_barrier();
    [[dont_unroll]] for (int pair = lane(); pair < 2 * kPatch; pair += kSubgroup) {
      const int place = first_token + i * kM + 2 * pair / kSubgroup, own = first_row + 2 * pair % kSubgroup;
      if (place >= tile.count) break;
      const vec2 raw = uintBitsToFloat(pair % 2 == 0 ? staged[patch_at + pair / 2].xy : staged[patch_at + pair / 2].zw);
      hand_in(tile, tokens[place], own,
              vec2(times_power(raw.x, token_exponents[place] + row_exponents[own]),
                   times_power(raw.y, token_exponents[place] + row_exponents[own + 1])));
    }
  }
}
