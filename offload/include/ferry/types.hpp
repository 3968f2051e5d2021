#pragma once

#include <ferry/error.hpp>

#include <cstdint>
#include <string_view>
#include <type_traits>

namespace ferry {

/// Sizes, strides and offsets.
using Index = std::int64_t;

/// Element types. The numbers never change.
enum class Type : std::int32_t {
  f32 = 0,
  bf16 = 1,
  f16 = 2,
  e4m3 = 3,       ///< FP8 as the OCP defines it, as checkpoints hold it: bias 7, largest 448, NaN 0x7F and 0xFF.
  e4m3_fnuz = 4,  ///< FP8 as gfx942 computes it: bias 8, largest 240, NaN 0x80, no -0.
  e2m1x2 = 5,     ///< Two FP4 values in one byte, the first in the low half. Extents count bytes.
  e8m0 = 6,       ///< The power of two 2^(byte - 127); 0xFF is NaN.
  i32 = 7,
  i64 = 8,
  f64 = 9,
  boolean = 11,  ///< One byte, which is 0 or 1.
  // GGUF's block types, for weights. Extents count bytes.
  q4_0 = 12,
  q4_1 = 13,
  q5_0 = 14,
  q5_1 = 15,
  q8_0 = 16,
  q2_k = 17,
  q3_k = 18,
  q4_k = 19,
  q5_k = 20,
  q6_k = 21,
  iq2_xxs = 22,
  iq2_xs = 23,
  iq2_s = 24,
  iq3_xxs = 25,
  iq3_s = 26,
  iq4_nl = 27,
  iq4_xs = 28,
  mxfp4_gguf = 29,
};

constexpr bool is_gguf(Type type) { return type >= Type::q4_0 && type <= Type::mxfp4_gguf; }

struct GgufBlock {
  Index values, bytes;
};

/// Of a type that `is_gguf`.
constexpr GgufBlock gguf_block(Type type) {
  constexpr GgufBlock kBlocks[] = {{32, 18},   {32, 20},   {32, 22},   {32, 24},   {32, 34},   {256, 84},
                                   {256, 110}, {256, 144}, {256, 176}, {256, 210}, {256, 66},  {256, 74},
                                   {256, 82},  {256, 98},  {256, 110}, {32, 18},   {256, 136}, {32, 17}};
  return kBlocks[std::int32_t(type) - std::int32_t(Type::q4_0)];
}

/// The bits of a bfloat16 number. `convert` in <ferry/formats.hpp> makes and reads arrays of them.
struct bf16 {
  std::uint16_t bits;
};

/// Bytes in one element.
constexpr Index size_of(Type type) {
  switch (type) {
    case Type::i64:
    case Type::f64:
      return 8;
    case Type::f32:
    case Type::i32:
      return 4;
    case Type::bf16:
    case Type::f16:
      return 2;
    default:
      return 1;
  }
}

/// The enumerator's name, such as "bf16".
FERRY_API std::string_view name_of(Type type);

/// The `Type` of double, float, bf16, bool, std::int32_t or std::int64_t.
template <class T>
constexpr Type type_of() {
  using Plain = std::remove_cv_t<T>;
  if constexpr (std::is_same_v<Plain, float>) {
    return Type::f32;
  } else if constexpr (std::is_same_v<Plain, double>) {
    return Type::f64;
  } else if constexpr (std::is_same_v<Plain, bf16>) {
    return Type::bf16;
  } else if constexpr (std::is_same_v<Plain, bool>) {
    return Type::boolean;
  } else if constexpr (std::is_same_v<Plain, std::int32_t>) {
    return Type::i32;
  } else {
    static_assert(std::is_same_v<Plain, std::int64_t>, "no ferry::Type for this: name one, and pass a void pointer");
    return Type::i64;
  }
}

}  // namespace ferry
