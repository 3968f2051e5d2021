// Runs of GGUF's blocks, whose type is known only as a kernel runs. One kernel so serves all types.
#pragma once

#include "ops/common/gguf_values.hpp"

namespace ferry::gguf {

/// How a run is decoded. Tuned kernels have other means, with the same members.
struct PlainMeans {
  template <class F>
  static FERRY_IN_KERNEL Codes levels(Codes codes) {
    Codes levels = {};
    FERRY_UNROLL_4 for (int place = 0; place < 32; place += 8) {
      constexpr std::uint64_t kLow = F::kLevels.low, kHigh = F::kLevels.high;
      const Codes code = codes >> place, zero = {};
      const Codes low = (code & 4) != 0 ? zero + std::uint32_t(kLow >> 32) : zero + std::uint32_t(kLow);
      const Codes high = (code & 4) != 0 ? zero + std::uint32_t(kHigh >> 32) : zero + std::uint32_t(kHigh);
      levels |= (((code & 8) != 0 ? high : low) >> (code & 3) * 8 & 255) << place;
    }
    return levels;
  }
  static FERRY_IN_KERNEL float unit(std::uint32_t bits) { return from_f16(std::uint16_t(bits)); }

  static constexpr std::nullptr_t grid = nullptr;  // or a copy of the type's
};

template <class F, int kRows>
FERRY_IN_KERNEL bool read_if(Type type, const std::byte* const (&rows)[kRows], unsigned run, Values (&to)[kRows]) {
  if (type != F::kType) return false;
  FERRY_UNROLL_4 for (int r = 0; r < kRows; ++r) to[r] = values_of<F>(rows[r], run, PlainMeans{});
  return true;
}

template <int kRows, int... kIndex>
FERRY_IN_KERNEL void read_any(Type type, const std::byte* const (&rows)[kRows], unsigned run, Values (&to)[kRows],
                              std::integer_sequence<int, kIndex...>) {
  if (!(read_if<FormatAt<kIndex>>(type, rows, run, to) || ...)) __builtin_unreachable();
}

/// The same run of several rows, whose loads are then in flight together.
template <int kRows>
FERRY_IN_KERNEL void read_runs(Type type, const std::byte* const (&rows)[kRows], unsigned run, Values (&to)[kRows]) {
  read_any(type, rows, run, to, AllFormats{});
}

FERRY_IN_KERNEL Values read_run(Type type, const std::byte* row, unsigned run) {
  Values values[1];
  return read_runs(type, {row}, run, values), values[0];
}

}  // namespace ferry::gguf
