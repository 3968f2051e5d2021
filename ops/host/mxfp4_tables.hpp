// The 16 values of an MXFP4 block under each of the 256 scales, so that one look-up both decodes and scales.
#pragma once

#include "offload/numbers.hpp"

namespace ferry::host {

constexpr float scaled_e2m1(std::uint32_t code, std::uint32_t scale) {
  if (scale == 255) return float_of(kNanBits);
  const double magnitude = double{from_e2m1(code & 7)} * from_e8m0(scale);
  return with_sign(magnitude < 0x1p128 ? float(magnitude) : kInfinity, code & 8);
}

struct alignas(64) Mxfp4Floats {
  constexpr Mxfp4Floats() {
    for (std::uint32_t i = 0; i < 256 * 16; ++i) values[i / 16][i % 16] = scaled_e2m1(i % 16, i / 16);
  }
  float values[256][16] = {};
};

/// The two bytes of each value as bf16, which holds it exactly.
struct alignas(64) Mxfp4Bytes {
  constexpr Mxfp4Bytes() {
    for (std::uint32_t i = 0; i < 256 * 16; ++i) {
      const std::uint32_t bits = bits_of(scaled_e2m1(i % 16, i / 16));
      values[i / 16].low[i % 16] = std::uint8_t(bits >> 16);
      values[i / 16].high[i % 16] = std::uint8_t(bits >> 24);
    }
  }
  struct {
    std::uint8_t low[16], high[16];
  } values[256] = {};
};

}  // namespace ferry::host
