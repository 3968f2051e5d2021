// The hardware's number formats and conversions. They share no code with offload/numbers.hpp, which they check.
#pragma once

#include <array>
#include <cstdint>

namespace ferry::emulator {

enum class Element { f16, bf16, bf16_flushed, i8, e4m3, e4m3_fnuz, e2m1 };

constexpr int width_of(Element element) {
  return element <= Element::bf16_flushed ? 16 : element == Element::e2m1 ? 4 : 8;
}

/// The value of each code of a format of 8 bits or fewer.
const std::array<float, 256>& values_of(Element element);
[[gnu::const]] float decode(Element element, std::uint32_t code);
/// 2^(byte - 127), or NaN for 255.
[[gnu::const]] double decode_scale(std::uint32_t byte);

// Both round to nearest, ties to even.
[[gnu::const]] std::uint32_t encode_bf16(double value);
/// A value that rounds past the largest becomes that if `saturate`, and otherwise NaN.
[[gnu::const]] std::uint32_t encode_fp8(Element element, float value, bool saturate);

/// mul.rn.bf16x2, which keeps subnormals.
[[gnu::const]] std::uint32_t multiply_bf16_pairs(std::uint32_t a, std::uint32_t b);
/// v_cvt_scalef32_pk_bf16_*, of the two lowest codes. Only the exponent of `scale` counts.
[[gnu::const]] std::uint32_t scale_to_bf16_pair(Element element, std::uint32_t codes, float scale);
/// v_exp_f32 and ex2.approx.ftz, which flush subnormal results.
[[gnu::const]] float flushed_exp2(float value);

/// v_perm_b32, steered by bytes.
[[gnu::const]] std::uint32_t v_perm(std::uint32_t high, std::uint32_t low, std::uint32_t selector);
/// prmt.b32, steered by nibbles.
[[gnu::const]] std::uint32_t prmt(std::uint32_t low, std::uint32_t high, std::uint32_t selector);

}  // namespace ferry::emulator
