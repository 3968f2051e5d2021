// Each format of weights as an Mma's operand: bf16, exactly. A lane takes kValues of a row, and decodes 8 at a time.
#pragma once

#include "offload/omp/team.hpp"
#include "ops/common/gguf_runs.hpp"
#include "ops/linear/weight_formats.hpp"

namespace ferry::operand {

FERRY_INLINE Quad narrowed(Floats v) {
  return Quad{narrow_bf16(v[0], v[1]), narrow_bf16(v[2], v[3]), narrow_bf16(v[4], v[5]), narrow_bf16(v[6], v[7])};
}

struct Bf16 {
  static constexpr int kBits = 16, kValues = 16;
  static constexpr bool kScalesSums = false;
  static FERRY_INLINE std::uint32_t scale(const std::byte*, int, int) { return 0; }
  static FERRY_INLINE Quad decode(const Quad* raw, int piece, std::uint32_t) { return raw[piece]; }
};

/// An f32 scale would cost bits, so it multiplies the sums. These values are too small by format::Fp8::kUnit.
struct Fp8 {
  static constexpr int kBits = 8, kValues = 32;
  static constexpr bool kScalesSums = true;
  static FERRY_INLINE std::uint32_t scale(const std::byte* scales, int column, int block_shift) {
    return bits_of(format::Fp8::scale(scales, column, block_shift));
  }
  static FERRY_INLINE Quad decode(const Quad* raw, int piece, std::uint32_t) {
    return narrowed(format::Fp8::decode(raw[piece / 2], piece % 2));
  }
};

/// All of GGUF's block types, which alone are rounded. They are bf16 once they are fetched.
struct Gguf : Bf16 {
  template <int kRows, int kQuads>
  static FERRY_INLINE void fetch(Type type, const std::byte* const (&rows)[kRows], int column,
                                 Quad (&raw)[kRows][kQuads]) {
    FERRY_UNROLL for (int q = 0; q < kQuads; q += 2) {
      gguf::Values runs[kRows];
      gguf::read_runs(type, rows, column / gguf::kRunValues + q / 2, runs);
      FERRY_UNROLL for (int n = 0; n < 2 * kRows; ++n) {
        Floats values;
        FERRY_UNROLL for (int i = 0; i < 8; ++i) values[i] = runs[n / 2][n % 2 * 8 + i];
        raw[n / 2][q + n % 2] = narrowed(values);
      }
    }
  }
};

struct Mxfp4 {
  static constexpr int kBits = 4, kValues = 32;
  static constexpr bool kScalesSums = false;
  static FERRY_INLINE std::uint32_t scale(const std::byte* scales, int column, int) {
    return std::uint32_t(scales[column >> 5]);
  }
  static FERRY_INLINE Quad decode(const Quad* raw, int piece, std::uint32_t scale) {
    if constexpr (team::kMultipliesPairs) {
      // A code's bits in a bf16's place are its value times 2^-126. A scale up to 2 fits in one factor with that bias.
      const std::uint32_t word = raw[0][piece], power = (lesser(scale, kQuick) + 126) * 0x00800080;
      Quad pairs;
      FERRY_UNROLL for (int i = 0; i < 4; ++i) {
        const std::uint32_t codes = word >> i / 2 * 8 & 0x000F000F << i % 2 * 4;  // a product shifts them both ways
        pairs[i] = team::multiply_pairs(codes * (0x1040 >> i % 2 * 4) & 0x81C081C0, power);
      }
      return pairs;
    } else {
      const Floats v = format::Mxfp4::decode(raw[0], piece) * format::Mxfp4::kUnit * from_e8m0(scale);
      return narrowed(__builtin_shufflevector(v, v, 0, 4, 1, 5, 2, 6, 3, 7));
    }
  }

  /// Where `decode` leaves the part of a scale above this to `finish`.
  static constexpr std::uint32_t kQuick = 128;
  static FERRY_INLINE Quad finish(Quad pairs, std::uint32_t scale) {
    const std::uint32_t rest = scale == 255 ? ~0U : (scale - lesser(scale, kQuick) + 127) * 0x00800080;
    FERRY_UNROLL for (int i = 0; i < 4; ++i) pairs[i] = team::multiply_pairs(pairs[i], rest);
    return pairs;
  }
};

/// Puts 8 values of x in the order in which a format decodes its own. MXFP4's is 0, 4, 1, 5, 2, 6, 3, 7.
template <class Format>
FERRY_INLINE Quad in_order_of(Quad x) {
  if constexpr (Format::kBits > 4) return x;
  return Quad{join_halves(x[0], x[2], 0), join_halves(x[0], x[2], 1), join_halves(x[1], x[3], 0),
              join_halves(x[1], x[3], 1)};
}

}  // namespace ferry::operand
