// GGUF's block types, each described once for all kernels.
//
// A block is runs of 16 values. A value is unit * scale * code + offset unit * offset, where the units are the block's,
// scale and offset are the run's integers, and the code is a signed byte. Each product is exact in f32.
#pragma once

#include <ferry/types.hpp>

#include <cstddef>
#include <iterator>
#include <utility>

#include "offload/numbers.hpp"
#include "ops/common/gguf_codes.hpp"
#include "ops/common/iq_grids.hpp"

namespace ferry::gguf {

constexpr int kRunValues = 16;

constexpr std::uint32_t kEachByte = 0x01010101;

struct Run {
  Codes codes;
  int scale = 1, offset = 0;
};

/// What a block's address is a multiple of.
constexpr int alignment_of(Type type) {
  return int(lesser<Index>(gguf_block(type).bytes & -gguf_block(type).bytes, 16));
}

/// The 16 signed bytes that codes of 4 bits stand for.
struct Levels {
  std::uint64_t low, high;
};

/// What descriptions have in common. The units are f16 at these bytes.
template <Type kOwn, int kUnit = 0, int kOffsetUnit = -1>
struct Layout {
  static constexpr Type kType = kOwn;
  static constexpr int kRuns = int(gguf_block(kOwn).values) / kRunValues, kBytes = int(gguf_block(kOwn).bytes);
  static constexpr int kUnitAt = kUnit, kOffsetUnitAt = kOffsetUnit;
  static constexpr float kFactor = 1;  ///< On the unit.
  static constexpr Levels kLevels = {};
  static constexpr int kBias = 0;  ///< Of the codes that `run` gives, which are then not negative.

  template <class T>
  static FERRY_IN_KERNEL T read(const std::byte* block, unsigned at) {
    constexpr int kAlignment = lesser(alignment_of(kOwn), int(sizeof(T)));
    struct alignas(kAlignment) [[gnu::may_alias]] Raw {
      std::conditional_t<kAlignment == 1, std::uint8_t,
                         std::conditional_t<kAlignment == 2, std::uint16_t, std::uint32_t>>
          units[sizeof(T) / lesser(kAlignment, 4)];
    };
    const Raw raw = *reinterpret_cast<const Raw*>(block + at);
    return __builtin_bit_cast(T, raw);
  }
  static FERRY_IN_KERNEL std::uint32_t u8(const std::byte* block, unsigned at) { return std::uint32_t(block[at]); }
  static FERRY_IN_KERNEL std::uint32_t u16(const std::byte* block, unsigned at) {
    return read<std::uint16_t>(block, at);
  }
  /// `count` bits from bit `first` of each of 16 bytes.
  static FERRY_IN_KERNEL Codes fields(const std::byte* block, unsigned at, unsigned first, int count) {
    return read<Codes>(block, at) >> first & ((1U << count) - 1) * kEachByte;
  }
};

FERRY_IN_KERNEL Codes minus(Codes codes, std::uint32_t n) { return (codes + (128 - n) * kEachByte) ^ 128 * kEachByte; }

/// Bit i in byte i.
FERRY_IN_KERNEL Codes spread(std::uint32_t bits) {
  return (Codes{bits, bits, bits, bits} >> Codes{0, 4, 8, 12} & 15) * 0x00204081 & kEachByte;
}

template <Type>
struct Format;

template <>
struct Format<Type::q4_0> : Layout<Type::q4_0> {
  static constexpr int kBias = 8;
  static FERRY_IN_KERNEL Run run(const std::byte* b, unsigned r) { return {fields(b, 2, 4 * r, 4)}; }
};

template <>
struct Format<Type::q4_1> : Layout<Type::q4_1, 0, 2> {
  static FERRY_IN_KERNEL Run run(const std::byte* b, unsigned r) { return {fields(b, 4, 4 * r, 4), 1, 1}; }
};

template <>
struct Format<Type::q5_0> : Layout<Type::q5_0> {
  static constexpr int kBias = 16;
  static FERRY_IN_KERNEL Run run(const std::byte* b, unsigned r) {
    return {fields(b, 6, 4 * r, 4) | spread(u16(b, 2 + 2 * r)) << 4};
  }
};

template <>
struct Format<Type::q5_1> : Layout<Type::q5_1, 0, 2> {
  static FERRY_IN_KERNEL Run run(const std::byte* b, unsigned r) {
    return {fields(b, 8, 4 * r, 4) | spread(u16(b, 4 + 2 * r)) << 4, 1, 1};
  }
};

template <>
struct Format<Type::q8_0> : Layout<Type::q8_0> {
  static FERRY_IN_KERNEL Run run(const std::byte* b, unsigned r) { return {read<Codes>(b, 2 + 16 * r)}; }
};

template <>
struct Format<Type::q2_k> : Layout<Type::q2_k, 80, 82> {
  static FERRY_IN_KERNEL Run run(const std::byte* b, unsigned r) {
    return {fields(b, 16 + r / 8 * 32 + r % 2 * 16, r & 6, 2), int(u8(b, r) & 15), -int(u8(b, r) >> 4)};
  }
};

template <>
struct Format<Type::q3_k> : Layout<Type::q3_k, 108> {
  static constexpr int kBias = 4;
  static FERRY_IN_KERNEL Run run(const std::byte* b, unsigned r) {
    const Codes low = fields(b, 32 + r / 8 * 32 + r % 2 * 16, r & 6, 2), high = fields(b, r % 2 * 16, r / 2, 1);
    const std::uint32_t scale = (u8(b, 96 + r % 8) >> r / 8 * 4 & 15) | (u8(b, 104 + r % 4) >> r / 4 * 2 & 3) << 4;
    return {low | high << 2, int(scale) - 32};
  }
};

/// Q4_K and Q5_K pack a scale and an offset of 6 bits for each pair of runs into 12 bytes.
FERRY_IN_KERNEL Run with_six_bit_scales(Codes codes, const std::byte* b, unsigned pair) {
  const auto scale = std::uint32_t(b[4 + pair % 4]), offset = std::uint32_t(b[8 + pair % 4]),
             rest = std::uint32_t(b[12 + pair % 4]);
  return {codes, int(pair < 4 ? scale & 63 : (rest & 15) | scale >> 6 << 4),
          -int(pair < 4 ? offset & 63 : rest >> 4 | offset >> 6 << 4)};
}

template <>
struct Format<Type::q4_k> : Layout<Type::q4_k, 0, 2> {
  static FERRY_IN_KERNEL Run run(const std::byte* b, unsigned r) {
    return with_six_bit_scales(fields(b, 16 + r / 4 * 32 + r % 2 * 16, r / 2 % 2 * 4, 4), b, r / 2);
  }
};

template <>
struct Format<Type::q5_k> : Layout<Type::q5_k, 0, 2> {
  static FERRY_IN_KERNEL Run run(const std::byte* b, unsigned r) {
    const Codes low = fields(b, 48 + r / 4 * 32 + r % 2 * 16, r / 2 % 2 * 4, 4);
    return with_six_bit_scales(low | fields(b, 16 + r % 2 * 16, r / 2, 1) << 4, b, r / 2);
  }
};

template <>
struct Format<Type::q6_k> : Layout<Type::q6_k, 208> {
  static constexpr int kBias = 32;
  static FERRY_IN_KERNEL Run run(const std::byte* b, unsigned r) {
    const Codes low = fields(b, r / 8 * 64 + r % 4 * 16, r & 4, 4);
    const Codes high = fields(b, 128 + r / 8 * 32 + r % 2 * 16, r & 6, 2);
    return {low | high << 4, int(u8(b, 192 + r) ^ 128) - 128};
  }
};

/// A grid with a byte for each entry.
template <class Grid>
struct Unpacked {
  alignas(16) std::uint32_t words[std::size(Grid::kRows) * Grid::kWidth / 4];
};

// Given this as a constructor, nvcc 13.0 would leave zeros on the device.
template <class Grid>
constexpr Unpacked<Grid> unpack() {
  constexpr int kBits = 16 / Grid::kWidth;
  Unpacked<Grid> grid{};
  for (std::size_t i = 0; i < 4 * std::size(grid.words); ++i) {
    const int level = Grid::kRows[i / Grid::kWidth] >> i % Grid::kWidth * kBits & ((1 << kBits) - 1);
    grid.words[i / 4] |= std::uint32_t{Grid::kLevels[level]} << i % 4 * 8;
  }
  return grid;
}

template <class Grid>
FERRY_IN_KERNEL const std::uint32_t* words_of() {
  static constexpr Unpacked<Grid> kGrid =
      unpack<Grid>();  // a function's own is on every device that the function is on
  return kGrid.words;
}

/// A run of the rows `row_of(0)`, `row_of(1)` and so on. Bit i of `signs` negates value i.
template <class Grid, class RowOf>
FERRY_IN_KERNEL Run from_grid(const std::uint32_t* grid, RowOf row_of, std::uint32_t signs, std::uint32_t scale) {
  const auto* words = static_cast<const std::uint32_t*>(__builtin_assume_aligned(grid, 8));
  constexpr unsigned kWords = Grid::kWidth / 4;
  const Codes negative = spread(signs),
              magnitudes{words[kWords * row_of(0)], words[kWords * row_of(1 / kWords) + 1 % kWords],
                         words[kWords * row_of(2 / kWords)], words[kWords * row_of(3 / kWords) + 1 % kWords]};
  return {(magnitudes ^ negative * 255) + negative, int(2 * (scale & 15) + 1)};
}

/// Two fields of 7 signs. The eighth of each makes its count even.
FERRY_IN_KERNEL std::uint32_t even_signs(std::uint32_t first, std::uint32_t second) {
  const std::uint32_t both = (first & 127) | (second & 127) << 8;
  std::uint32_t parity = both ^ both << 4;  // the top bit of a byte gathers all of that byte's
  parity ^= parity << 2, parity ^= parity << 1;
  return both | (parity & 0x8080);
}

template <>
struct Format<Type::iq2_xxs> : Layout<Type::iq2_xxs> {
  using Grid = Iq2XxsGrid;
  static constexpr float kFactor = 0.125f;
  static FERRY_IN_KERNEL Run run(const std::byte* b, unsigned r, const std::uint32_t* grid = words_of<Grid>()) {
    const std::uint32_t rows = u16(b, 2 + r / 2 * 8 + r % 2 * 2), rest = read<std::uint32_t>(b, 6 + r / 2 * 8),
                        signs = rest >> r % 2 * 14;
    return from_grid<Grid>(
        grid, [=](unsigned i) { return rows >> 8 * i & 255; }, even_signs(signs, signs >> 7), rest >> 28);
  }
};

template <>
struct Format<Type::iq2_xs> : Layout<Type::iq2_xs> {
  using Grid = Iq2XsGrid;
  static constexpr float kFactor = 0.125f;
  static FERRY_IN_KERNEL Run run(const std::byte* b, unsigned r, const std::uint32_t* grid = words_of<Grid>()) {
    const auto both = read<std::uint32_t>(b, 2 + 4 * r);
    return from_grid<Grid>(
        grid, [=](unsigned i) { return both >> 16 * i & 511; }, even_signs(both >> 9, both >> 25),
        u8(b, 66 + r / 2) >> r % 2 * 4);
  }
};

template <>
struct Format<Type::iq2_s> : Layout<Type::iq2_s> {
  using Grid = Iq2SGrid;
  static constexpr float kFactor = 0.125f;
  static FERRY_IN_KERNEL Run run(const std::byte* b, unsigned r, const std::uint32_t* grid = words_of<Grid>()) {
    const std::uint32_t low = u16(b, 2 + 2 * r), high = u8(b, 66 + r / 2) >> r % 2 * 4;
    return from_grid<Grid>(
        grid, [=](unsigned i) { return (low >> 8 * i & 255) | (high >> 2 * i & 3) << 8; }, u16(b, 34 + 2 * r),
        u8(b, 74 + r / 2) >> r % 2 * 4);
  }
};

template <>
struct Format<Type::iq3_xxs> : Layout<Type::iq3_xxs> {
  using Grid = Iq3XxsGrid;
  static constexpr float kFactor = 0.25f;
  static FERRY_IN_KERNEL Run run(const std::byte* b, unsigned r, const std::uint32_t* grid = words_of<Grid>()) {
    const auto rows = read<std::uint32_t>(b, 2 + 4 * r), rest = read<std::uint32_t>(b, 66 + r / 2 * 4),
               signs = rest >> r % 2 * 14;
    return from_grid<Grid>(
        grid, [=](unsigned i) { return rows >> 8 * i & 255; }, even_signs(signs, signs >> 7), rest >> 28);
  }
};

template <>
struct Format<Type::iq3_s> : Layout<Type::iq3_s> {
  using Grid = Iq3SGrid;
  static FERRY_IN_KERNEL Run run(const std::byte* b, unsigned r, const std::uint32_t* grid = words_of<Grid>()) {
    const auto low = read<std::uint32_t>(b, 2 + 4 * r), high = u8(b, 66 + r / 2) >> r % 2 * 4;
    return from_grid<Grid>(
        grid, [=](unsigned i) { return (low >> 8 * i & 255) | (high >> i & 1) << 8; }, u16(b, 74 + 2 * r),
        u8(b, 106 + r / 4) >> r / 2 % 2 * 4);
  }
};

// -127, -104, -83, -65, -49, -35, -22, -10; 1, 13, 25, 38, 53, 69, 89, 113
constexpr Levels kIq4Levels{0xF6EADDCFBFAD9881, 0x7159453526190D01};

template <>
struct Format<Type::iq4_nl> : Layout<Type::iq4_nl> {
  static constexpr Levels kLevels = kIq4Levels;
  static FERRY_IN_KERNEL Run run(const std::byte* b, unsigned r) { return {fields(b, 2, 4 * r, 4)}; }
};

template <>
struct Format<Type::iq4_xs> : Layout<Type::iq4_xs> {
  static constexpr Levels kLevels = kIq4Levels;
  static FERRY_IN_KERNEL Run run(const std::byte* b, unsigned r) {
    const std::uint32_t scale = (u8(b, 4 + r / 4) >> r / 2 % 2 * 4 & 15) | (u16(b, 2) >> r / 2 * 2 & 3) << 4;
    return {fields(b, 8 + r / 2 * 16, r % 2 * 4, 4), int(scale) - 32};
  }
};

/// Its levels are twice those of e2m1, and its unit is `power`.
template <>
struct Format<Type::mxfp4_gguf> : Layout<Type::mxfp4_gguf, -1> {
  static constexpr Levels kLevels{0x0C08060403020100, 0xF4F8FAFCFDFEFF00};
  static FERRY_IN_KERNEL float power(const std::byte* b) {
    return float_of(u8(b, 0) < 2 ? 0x00200000U << u8(b, 0) : (u8(b, 0) - 1) << 23);
  }
  static FERRY_IN_KERNEL Run run(const std::byte* b, unsigned r) { return {fields(b, 1, 4 * r, 4)}; }
};

template <int kIndex>
using FormatAt = Format<Type(int(Type::q4_0) + kIndex)>;
using AllFormats = std::make_integer_sequence<int, kGgufTypes>;

}  // namespace ferry::gguf
