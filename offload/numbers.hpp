// Number formats, one value at a time, for host code and for kernels of both kinds.
#pragma once

#include <ferry/types.hpp>

#include <cstdint>
#include <type_traits>

#include "offload/integers.hpp"

// Functions that are constexpr need no mark to be called from a HIP kernel.
#if defined(__CUDACC__) || defined(__HIP__)
#define FERRY_ANYWHERE inline __attribute__((host, device))
#define FERRY_IN_KERNEL inline __attribute__((device, always_inline))
#define FERRY_UNROLL_4 _Pragma("unroll 4")
#else
#define FERRY_ANYWHERE inline
#define FERRY_IN_KERNEL inline __attribute__((always_inline))
#define FERRY_UNROLL_4 _Pragma("GCC unroll 4")
#endif

namespace ferry {

/// The bits of an IEEE half.
struct f16 {
  std::uint16_t bits;
};

/// What sums of a stored type are kept in.
template <class T>
using RealOf = std::conditional_t<sizeof(T) == 8, double, float>;

constexpr std::uint32_t bits_of(float value) { return __builtin_bit_cast(std::uint32_t, value); }
constexpr float float_of(std::uint32_t bits) { return __builtin_bit_cast(float, bits); }

constexpr std::uint32_t kInfinityBits = 0x7F800000, kNanBits = 0x7FC00000;
constexpr float kInfinity = __builtin_huge_valf();

/// 2^exponent for an exponent from -126 to 127.
constexpr float power_of_two(int exponent) { return float_of(std::uint32_t(exponent + 127) << 23); }

constexpr float from_bf16(std::uint16_t bits) { return float_of(std::uint32_t{bits} << 16); }

constexpr std::uint16_t to_bf16(float value) {
  const std::uint32_t bits = bits_of(value);
  return std::uint16_t(value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

/// The unsigned codes of a small format, continued without limit past its largest value.
template <int kMantissaBits, int kBias>
struct Magnitudes {
  static constexpr int kDropped = 23 - kMantissaBits;
  static constexpr std::uint32_t kRebias = std::uint32_t(127 - kBias) << 23;

  static constexpr float decode(std::uint32_t code) {
    return code >> kMantissaBits ? float_of((code << kDropped) + kRebias)
                                 : float(code) * power_of_two(1 - kBias - kMantissaBits);
  }

  /// Rounds the magnitude of `value` to the nearest code, ties to the even one.
  static constexpr std::uint32_t encode(float value) {
    const std::uint32_t bits = bits_of(value) & 0x7FFFFFFF;
    if (bits >= kRebias + (1U << 23))
      return (bits - kRebias + (1U << (kDropped - 1)) - 1 + (bits >> kDropped & 1)) >> kDropped;
    // Adding a number whose last place is worth the least subnormal lets the hardware round.
    constexpr float kPivot = power_of_two(1 - kBias + kDropped);
    return bits_of(float_of(bits) + kPivot) - bits_of(kPivot);
  }
};

constexpr float with_sign(float magnitude, std::uint32_t negative) {
  return float_of(bits_of(magnitude) | (negative ? 0x80000000 : 0));
}
constexpr std::uint32_t sign_of(float value) { return bits_of(value) >> 31; }

constexpr float from_f16(std::uint16_t bits) {
  const std::uint32_t code = bits & 0x7FFF;
  return with_sign(code < 0x7C00 ? Magnitudes<10, 15>::decode(code) : float_of(kInfinityBits | code << 13), bits >> 15);
}
constexpr std::uint16_t to_f16(float value) {
  return std::uint16_t(value != value ? 0x7FFF
                                      : lesser(Magnitudes<10, 15>::encode(value), 0x7C00U) | sign_of(value) << 15);
}

constexpr float from_e4m3(std::uint8_t byte) {
  return (byte & 0x7F) == 0x7F ? float_of(kNanBits) : with_sign(Magnitudes<3, 7>::decode(byte & 0x7F), byte >> 7);
}
constexpr std::uint8_t to_e4m3(float value) {
  return std::uint8_t(value != value ? 0x7F : lesser(Magnitudes<3, 7>::encode(value), 0x7EU) | sign_of(value) << 7);
}

constexpr float from_e4m3_fnuz(std::uint8_t byte) {
  return byte == 0x80 ? float_of(kNanBits) : with_sign(Magnitudes<3, 8>::decode(byte & 0x7F), byte >> 7);
}
constexpr std::uint8_t to_e4m3_fnuz(float value) {
  const std::uint32_t code = lesser(Magnitudes<3, 8>::encode(value), 0x7FU);
  return std::uint8_t(value != value ? 0x80 : code == 0 ? 0 : code | sign_of(value) << 7);  // -0 would be the NaN
}

constexpr float from_e2m1(std::uint32_t nibble) { return with_sign(Magnitudes<1, 1>::decode(nibble & 7), nibble & 8); }
constexpr std::uint32_t to_e2m1(float value) {
  return lesser(Magnitudes<1, 1>::encode(value), 7U) | sign_of(value) << 3;
}

constexpr float from_e8m0(std::uint32_t byte) {
  return float_of(byte << 23 | (byte == 0 || byte == 255 ? 1U << 22 : 0));  // the subnormal 2^-127, and NaN
}

/// Element `i` of an array of f32 or bf16.
FERRY_ANYWHERE float read_activation(Type type, const void* array, Index i) {
  return type == Type::f32 ? static_cast<const float*>(array)[i] : from_bf16(static_cast<const bf16*>(array)[i].bits);
}
FERRY_ANYWHERE void write_activation(Type type, void* array, Index i, float value) {
  if (type == Type::f32) {
    static_cast<float*>(array)[i] = value;
  } else {
    static_cast<bf16*>(array)[i].bits = to_bf16(value);
  }
}

constexpr int kGgufTypes = int(Type::mxfp4_gguf) - int(Type::q4_0) + 1;

/// Between the values of a row and its extent, which differ where a type is packed.
constexpr Index values_in(Type type, Index extent) {
  if (is_gguf(type)) return extent / gguf_block(type).bytes * gguf_block(type).values;
  return type == Type::e2m1x2 ? 2 * extent : extent;
}
constexpr Index elements_for(Type type, Index values) {
  if (is_gguf(type)) return values / gguf_block(type).values * gguf_block(type).bytes;
  return type == Type::e2m1x2 ? values / 2 : values;
}

/// Value `i` of an array of any floating-point type. For e2m1x2 it counts values, not bytes.
inline float read_number(Type type, const void* array, Index i) {
  const auto* bytes = static_cast<const std::uint8_t*>(array);
  switch (type) {
    case Type::f16:
      return from_f16(static_cast<const std::uint16_t*>(array)[i]);
    case Type::e4m3:
      return from_e4m3(bytes[i]);
    case Type::e4m3_fnuz:
      return from_e4m3_fnuz(bytes[i]);
    case Type::e2m1x2:
      return from_e2m1(bytes[i >> 1] >> (i & 1) * 4);
    case Type::e8m0:
      return from_e8m0(bytes[i]);
    default:
      return read_activation(type, array, i);
  }
}

/// Writes element `i` of an array of f32, bf16, f16 or either FP8.
inline void write_number(Type type, void* array, Index i, float value) {
  if (type == Type::f16) {
    static_cast<std::uint16_t*>(array)[i] = to_f16(value);
  } else if (type == Type::e4m3 || type == Type::e4m3_fnuz) {
    static_cast<std::uint8_t*>(array)[i] = type == Type::e4m3 ? to_e4m3(value) : to_e4m3_fnuz(value);
  } else {
    write_activation(type, array, i, value);
  }
}

/// An integer that orders as the score does, with NaN equal to -infinity and -0 to +0. It is never 0.
constexpr std::uint32_t order_key(float score) {
  const std::uint32_t bits = bits_of(score != score ? -kInfinity : score == 0 ? 0.0f : score);
  return bits >> 31 ? ~bits : bits | 0x80000000;
}
constexpr float score_of(std::uint32_t key) { return float_of(key >> 31 ? key & 0x7FFFFFFF : ~key); }

/// A score and its index in one integer: larger for a larger score, and among equals for a lower index. Never 0.
constexpr std::uint64_t candidate(float score, Index index) {
  return std::uint64_t{order_key(score)} << 32 | ~std::uint32_t(index);
}
constexpr std::int32_t candidate_index(std::uint64_t candidate) { return std::int32_t(~std::uint32_t(candidate)); }
constexpr float candidate_score(std::uint64_t candidate) { return score_of(std::uint32_t(candidate >> 32)); }

}  // namespace ferry
