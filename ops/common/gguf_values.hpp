// A run of one of GGUF's types, with its block's units applied.
#pragma once

#include "ops/common/gguf_blocks.hpp"

namespace ferry::gguf {

struct Values {
  FERRY_IN_KERNEL float operator[](int i) const {
    return scale * float(std::int8_t(codes[i / 4] >> i % 4 * 8)) + offset;
  }

  Codes codes;
  float scale, offset;
};

template <class F>
concept Gridded = requires { typename F::Grid; };

/// `means` are as PlainMeans of gguf_runs.hpp.
template <class F, class Means>
FERRY_IN_KERNEL Values values_of(const std::byte* row, unsigned run, const Means& means) {
  const std::byte* block = row + run / F::kRuns * F::kBytes;
  Run own;
  if constexpr (Gridded<F> && std::is_pointer_v<decltype(means.grid)>) {
    own = F::run(block, run % F::kRuns, means.grid);
  } else {
    own = F::run(block, run % F::kRuns);
  }
  Values values{F::kBias > 0 ? minus(own.codes, F::kBias) : own.codes, 0, 0};
  if constexpr (F::kLevels.low != 0) values.codes = means.template levels<F>(own.codes);
  if constexpr (F::kUnitAt < 0) {
    values.scale = F::power(block);
  } else {
    values.scale = means.unit(F::u16(block, F::kUnitAt)) * F::kFactor * float(own.scale);
  }
  if constexpr (F::kOffsetUnitAt >= 0) values.offset = means.unit(F::u16(block, F::kOffsetUnitAt)) * float(own.offset);
  return values;
}

}  // namespace ferry::gguf
