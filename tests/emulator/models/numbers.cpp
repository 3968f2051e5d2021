#include "tests/emulator/models/numbers.hpp"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

namespace ferry::emulator {
namespace {

float from_fields(unsigned code, int exponent_bits, int mantissa_bits, int bias) {
  const unsigned mantissa = code % (1 << mantissa_bits), exponent = (code >> mantissa_bits) % (1 << exponent_bits);
  const float fraction = float(mantissa) / float(1 << mantissa_bits);
  const float magnitude = exponent ? std::ldexp(1 + fraction, int(exponent) - bias) : std::ldexp(fraction, 1 - bias);
  return code >> (exponent_bits + mantissa_bits) & 1 ? -magnitude : magnitude;
}

template <class Decode>
std::array<float, 256> tabulate(const Decode& decode) {
  std::array<float, 256> values;
  for (unsigned code = 0; code < 256; ++code) values[code] = decode(code);
  return values;
}

const std::array<float, 256> kTables[] = {
    tabulate([](unsigned code) { return float(std::int8_t(code)); }),
    tabulate([](unsigned code) { return code % 128 == 127 ? NAN : from_fields(code, 4, 3, 7); }),
    tabulate([](unsigned code) { return code == 128 ? NAN : from_fields(code, 4, 3, 8); }),
    tabulate([](unsigned code) { return from_fields(code, 2, 1, 1); })};

}  // namespace

const std::array<float, 256>& values_of(Element element) { return kTables[int(element) - int(Element::i8)]; }

float decode(Element element, std::uint32_t code) {
  if (width_of(element) < 16) return values_of(element)[code % 256];
  if (element == Element::f16 && (code & 0x7C00) == 0x7C00)
    return code & 0x3FF ? NAN : code & 0x8000 ? -INFINITY : INFINITY;
  if (element == Element::f16) return from_fields(code, 5, 10, 15);
  return std::bit_cast<float>((element == Element::bf16_flushed && !(code & 0x7F80) ? code & 0x8000 : code) << 16);
}

double decode_scale(std::uint32_t byte) {
  return byte % 256 == 255 ? NAN : std::bit_cast<double>(std::uint64_t(byte % 256 + 1023 - 127) << 52);
}

std::uint32_t encode_bf16(double value) {
  if (std::isnan(value)) return 0x7FFF;
  // The last place of `pivot` is that of the result, so the addition does the rounding.
  const auto power = std::bit_cast<double>(std::bit_cast<std::uint64_t>(value) & 0x7FF0000000000000);
  const double pivot = std::clamp(power, 0x1p-126, 0x1p128) * 0x1p45, rounded = std::abs(value) + pivot - pivot;
  return std::bit_cast<std::uint32_t>(float(std::copysign(rounded, value))) >> 16;
}

std::uint32_t encode_fp8(Element element, float value, bool saturate) {
  const bool fnuz = element == Element::e4m3_fnuz;
  const std::uint32_t nan = fnuz ? 0x80 : 0x7F, largest = fnuz ? 0x7F : 0x7E;
  if (std::isnan(value)) return nan;
  const float* values = values_of(element).data();
  const float magnitude = std::abs(value);
  auto code = std::uint32_t(std::upper_bound(values, values + largest + 1, magnitude) - values - 1);
  const float step = code < largest ? values[code + 1] - values[code] : values[code] - values[code - 1];
  if (const float middle = values[code] + step / 2; magnitude > middle || (magnitude == middle && code % 2)) ++code;
  if (code > largest && !saturate) return nan;
  return std::min(code, largest) | (std::signbit(value) && (code > 0 || !fnuz) ? 0x80 : 0);
}

std::uint32_t multiply_bf16_pairs(std::uint32_t a, std::uint32_t b) {
  const auto product = [&](int shift) {
    return encode_bf16(double(decode(Element::bf16, a >> shift)) * decode(Element::bf16, b >> shift)) << shift;
  };
  return product(0) | product(16);
}

std::uint32_t scale_to_bf16_pair(Element element, std::uint32_t codes, float scale) {
  const double factor = decode_scale(std::bit_cast<std::uint32_t>(scale) >> 23);
  return encode_bf16(decode(element, codes) * factor) |
         encode_bf16(decode(element, codes >> width_of(element)) * factor) << 16;
}

float flushed_exp2(float value) {
  const float power = std::exp2(value);
  return power < FLT_MIN ? 0 : power;
}

std::uint32_t v_perm(std::uint32_t high, std::uint32_t low, std::uint32_t selector) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  std::uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    // 8 to 11 spread the signs of the four 16-bit halves, 12 is zeros, and the rest are ones.
    const unsigned s = selector >> 8 * i & 0xFF;
    const std::uint64_t byte = s < 8     ? bytes >> 8 * s
                               : s < 12  ? -(bytes >> (16 * (s - 8) + 15) & 1)
                               : s == 12 ? 0
                                         : 0xFF;
    result |= std::uint32_t(byte & 0xFF) << 8 * i;
  }
  return result;
}

std::uint32_t prmt(std::uint32_t low, std::uint32_t high, std::uint32_t selector) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  std::uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    const unsigned s = selector >> 4 * i, byte = bytes >> 8 * (s & 7) & 0xFF;
    result |= (s & 8 ? byte / 128 * 0xFF : byte) << 8 * i;  // the nibble's top bit spreads the byte's sign
  }
  return result;
}

}  // namespace ferry::emulator
