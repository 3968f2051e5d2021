// How Hopper's main loops make operands of each pair of formats, from a stage of weights in shared memory.
//
// A stage is kPieces times 128 bytes of x, and an operand serves kSpan of them. Formats that are kPromoted sum each
// stage apart, and add it to the totals times a factor for each row; that takes the registers in which the others keep
// a second fragment. Formats for kFew tokens have one fragment too, and so few sums that twice as many waves can
// convert weights.
#pragma once

#include "offload/arch/fp4.hpp"
#include "offload/arch/wgmma.hpp"

namespace ferry::tuned::warpgroups {

using namespace tile;

/// The most that few_tokens.hip takes. Converting MXFP4 to bf16 sets the pace up to twice as many.
constexpr int kFewTokens = 32, kFewTokensOfA16W4 = 64;

/// One fragment's weights, for four instructions a piece.
template <int kSpan>
struct Operand {
  /// Sets the lane's words 4 i to 4 i + 3 in a strip.
  FERRY_DEVICE void set(int strip, int i, const Quad& words) {
#pragma unroll
    for (int j = 0; j < 4; ++j) steps[2 * i + j / 2].word[j % 2 * 2 + strip] = words.word[j];
  }

  Quad steps[4 * kSpan];
  float factors[kStrips];
};

/// A fragment's rows within a stage.
struct Rows {
  FERRY_DEVICE int of(int strip) const { return first + strip * step + line(); }
  int first, step;
};

template <int kInputBits_, int kWeightBits_, int kMostTokens_, int kMostFragments = 2>
struct Widths {
  static constexpr int kInputBits = kInputBits_, kWeightBits = kWeightBits_, kMostTokens = kMostTokens_;
  static constexpr bool kFew = kMostTokens < hopper::kMostColumns, kScaled = kWeightBits < 16;
  static constexpr bool kPromoted = kInputBits == 8 || kWeightBits == 8;
  static constexpr int kFragments = kPromoted || kFew ? 1 : kMostFragments;
  static constexpr int kRowBytes = kWeightBits == 4 && !kFew ? 64 : 128;
  static constexpr int kPieces = kRowBytes * kInputBits / kWeightBits / 128, kSpan = kFew ? lesser(kPieces, 2) : 1;
  // MXFP4 needs x in another order: see prepare.hip. For a narrow tile of bf16, gathering it word by word does that.
  static constexpr bool kCanGatherWords = kFew && kWeightBits == 4 && kInputBits == 16;
  static constexpr int kScaleWords = kWeightBits == 4 ? kRowBytes / 64 : 1;
  using Row = Quad[kRowBytes / 16];
};

template <int kQuads>
FERRY_DEVICE const Quad& quad_of(const Quad (*values)[kQuads], int row, int i) {
  return values[row][kQuads == 8 ? hopper::swizzled(i, line()) : i];
}

template <int kQuads>
FERRY_DEVICE Word fp4_scale_of(const Quad (*)[kQuads], const Word* scales, int row, int block) {
  return reinterpret_cast<const std::uint8_t*>(scales)[row * kQuads + block];
}

FERRY_DEVICE void load_as_stored(const Quad (*values)[8], Rows rows, Operand<1>& operand) {
  const int row = rows.first + lane() / 8 % 2 * rows.step + lane() % 8;
#pragma unroll
  for (int k = 0; k < 4; ++k)
    operand.steps[k] = ptx::ldmatrix_x4(&values[row][hopper::swizzled(2 * k + lane() / 16, lane())]);
}

template <int kMostTokens>
struct A16W16 : Widths<16, 16, kMostTokens> {
  static FERRY_DEVICE void load(const Quad (*values)[8], const Word*, Rows rows, int, Operand<1>& operand) {
    load_as_stored(values, rows, operand);
  }
};

struct A8W8 : Widths<8, 8, hopper::kMostColumns> {
  static FERRY_DEVICE void load(const Row* values, const Word* scales, Rows rows, int, Operand<1>& operand) {
    load_as_stored(values, rows, operand);
#pragma unroll
    for (int s = 0; s < kStrips; ++s) operand.factors[s] = float_of(scales[rows.of(s)]);
  }
};

template <int kMostTokens>
struct A16W8 : Widths<16, 8, kMostTokens> {
  template <int kSpan>
  static FERRY_DEVICE void load(const Quad (*values)[8], const Word* scales, Rows rows, int piece,
                                Operand<kSpan>& operand) {
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
#pragma unroll
      for (int j = 0; j < 8 * kSpan; ++j) {
        const auto* pairs = reinterpret_cast<const std::uint16_t*>(&quad_of(values, rows.of(s), 4 * piece + j / 2));
        operand.steps[j / 2].word[j % 2 * 2 + s] = ocp_to_bf16(pairs[j % 2 * 4 + line_lane()]).word[0];
      }
      operand.factors[s] = float_of(scales[rows.of(s)]);
    }
  }
};

/// In each two pieces a quarter has one block.
template <int kMostTokens, int kMostFragments = 2>
struct A16W4 : Widths<16, 4, kMostTokens, kMostFragments> {
  template <int kQuads, int kSpan>
  static FERRY_DEVICE void load(const Quad (*values)[kQuads], const Word* scales, Rows rows, int piece,
                                Operand<kSpan>& operand) {
    const int block = piece / 2 * 4 + line_lane();
    Word bytes[kStrips];
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      const Quad codes = quad_of(values, rows.of(s), block);
      bytes[s] = fp4_scale_of(values, scales, rows.of(s), block);
      const auto scale = fp4_scale<true>(lesser(bytes[s], kQuickFp4Scales));
#pragma unroll
      for (int w = 0; w < 2 * kSpan; ++w) operand.set(s, w, fp4_to_bf16(codes.word[piece % 2 * 2 + w], scale));
    }
    if (!ballot(greater(bytes[0], bytes[1]) > kQuickFp4Scales)) return;
#pragma unroll
    for (int j = 0; j < 16 * kSpan; ++j) {
      const Word byte = bytes[j % 2], rest = byte == 255 ? ~0U : power_pair(byte - lesser(byte, kQuickFp4Scales));
      operand.steps[j / 4].word[j % 4] = ptx::mul_bf16x2(operand.steps[j / 4].word[j % 4], rest);
    }
  }
};

/// In each piece a quarter has one block.
template <int kMostTokens>
struct A8W4 : Widths<8, 4, kMostTokens> {
  template <int kQuads, int kSpan>
  static FERRY_DEVICE void load(const Quad (*values)[kQuads], const Word* scales, Rows rows, int,
                                Operand<kSpan>& operand) {
    Fragment codes[kSpan];
    Word bytes[kSpan][kStrips];
#pragma unroll
    for (int j = 0; j < kStrips * kSpan; ++j) {
      const int s = j / kSpan, block = j % kSpan * 4 + line_lane();
      codes[j % kSpan].strip[s] = quad_of(values, rows.of(s), block);
      bytes[j % kSpan][s] = fp4_scale_of(values, scales, rows.of(s), block);
    }
    const Fp4AsFp8<kSpan> converted{codes, bytes};
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
#pragma unroll
      for (int i = 0; i < 2 * kSpan; ++i) operand.set(s, i, converted.values[i].strip[s]);
      operand.factors[s] = converted.factors[s];
    }
  }
};

}  // namespace ferry::tuned::warpgroups
