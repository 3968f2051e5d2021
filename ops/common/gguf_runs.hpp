// Runs of GGUF's blocks, whose type is known only as a kernel runs. One kernel so serves all types.
#pragma once

#include "ops/common/gguf_blocks.hpp"

namespace ferry::gguf {

struct Values {
  FERRY_GGUF_INLINE float operator[](int i) const {
    return scale * float(std::int8_t(codes[i / 4] >> i % 4 * 8)) + offset;
  }

  Codes codes;
  float scale, offset;
};

template <class F>
FERRY_GGUF_INLINE Values values_of(const std::byte* row, unsigned run) {
  const std::byte* block = row + run / F::kRuns * F::kBytes;
  const Run own = F::run(block, run % F::kRuns);
  Values values{own.codes, 0, 0};
  if constexpr (F::kLevels.low != 0) {
    values.codes = Codes{};
#pragma GCC unroll 4
    for (int place = 0; place < 32; place += 8) {
      constexpr std::uint64_t kLow = F::kLevels.low, kHigh = F::kLevels.high;
      const Codes code = own.codes >> place, zero = {};
      const Codes low = (code & 4) != 0 ? zero + std::uint32_t(kLow >> 32) : zero + std::uint32_t(kLow);
      const Codes high = (code & 4) != 0 ? zero + std::uint32_t(kHigh >> 32) : zero + std::uint32_t(kHigh);
      values.codes |= (((code & 8) != 0 ? high : low) >> (code & 3) * 8 & 255) << place;
    }
  }
  if constexpr (F::kUnitAt < 0) {
    values.scale = F::power(block);
  } else {
    values.scale = from_f16(std::uint16_t(F::u16(block, F::kUnitAt))) * F::kFactor * float(own.scale);
  }
  if constexpr (F::kOffsetUnitAt >= 0)
    values.offset = from_f16(std::uint16_t(F::u16(block, F::kOffsetUnitAt))) * float(own.offset);
  return values;
}

template <class F, int kRows>
FERRY_GGUF_INLINE bool read_if(Type type, const std::byte* const (&rows)[kRows], unsigned run, Values (&to)[kRows]) {
  if (type != F::kType) return false;
#pragma GCC unroll 16
  for (int r = 0; r < kRows; ++r) to[r] = values_of<F>(rows[r], run);
  return true;
}

template <int kRows, int... kIndex>
FERRY_GGUF_INLINE void read_any(Type type, const std::byte* const (&rows)[kRows], unsigned run, Values (&to)[kRows],
                                std::integer_sequence<int, kIndex...>) {
  if (!(read_if<FormatAt<kIndex>>(type, rows, run, to) || ...)) __builtin_unreachable();
}

/// The same run of several rows, whose loads are then in flight together.
template <int kRows>
FERRY_GGUF_INLINE void read_runs(Type type, const std::byte* const (&rows)[kRows], unsigned run, Values (&to)[kRows]) {
  read_any(type, rows, run, to, AllFormats{});
}

FERRY_GGUF_INLINE Values read_run(Type type, const std::byte* row, unsigned run) {
  Values values[1];
  return read_runs(type, {row}, run, values), values[0];
}

}  // namespace ferry::gguf
