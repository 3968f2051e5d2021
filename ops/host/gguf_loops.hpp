// The loops of `FormatLoops` for GGUF's blocks. Only one token streams, which keeps their number down.
#pragma once

#include "ops/common/gguf_blocks.hpp"
#include "ops/host/weight_loops.hpp"

namespace ferry::host {
namespace {

template <class Isa, class F>
struct GgufLoops {
  using Vector = typename Isa::Vector;
  static constexpr int kLanes = Isa::kLanes, kParts = gguf::kRunValues / kLanes, kValues = F::kRuns * gguf::kRunValues;

  // Calls `use(column, weights)` along one block.
  template <class Use>
  static FERRY_HOST_INLINE void widen_block(const std::byte* block, Use use) {
    Vector unit, offset_unit = {};
    if constexpr (F::kUnitAt < 0) {
      unit = F::power(block) - Vector{};
    } else {
      unit = Isa::splat_f16(std::uint16_t(F::u16(block, F::kUnitAt))) * F::kFactor;
    }
    if constexpr (F::kOffsetUnitAt >= 0) offset_unit = Isa::splat_f16(std::uint16_t(F::u16(block, F::kOffsetUnitAt)));
    FERRY_HOST_UNROLL for (int r = 0; r < F::kRuns; ++r) {
      gguf::Run run = F::run(block, r);
      if constexpr (F::kLevels.low != 0) run.codes = Isa::look_up(F::kLevels, run.codes);
      if constexpr (F::kBias > 0) run.codes = gguf::minus(run.codes, F::kBias);
      const Vector scale = unit * float(run.scale), offset = offset_unit * float(run.offset);
      FERRY_HOST_UNROLL for (int part = 0; part < kParts; ++part) {
        const Vector codes = Isa::widen_codes(run.codes, part);
        use(r * gguf::kRunValues + part * kLanes,
            F::kOffsetUnitAt < 0 ? codes * scale : Isa::fma(codes, scale, offset));
      }
    }
  }

  static FERRY_HOST_INLINE const std::byte* first_block(const Patch& patch, Index row) {
    return patch.values(lesser(row, patch.rows - 1)) + patch.first_column / kValues * F::kBytes;
  }

  static FERRY_HOST_TARGET void stream(const Patch& patch, const float* arranged, float* sums) {
    for (Index row = 0; row < patch.rows; ++row) {
      const std::byte* block = first_block(patch, row);
      Vector dots[kRegisterTokens] = {};
#pragma GCC unroll 1
      for (const float* x = arranged; x < arranged + patch.columns; x += kValues, block += F::kBytes) {
        FERRY_HOST_UNROLL for (int at = 0; at < F::kBytes; at += kCacheLine) __builtin_prefetch(block + at + kAhead);
        widen_block(block, [&](int column, Vector weights) FERRY_HOST_INLINED {
          Vector& dot = dots[column / kLanes % kRegisterTokens];
          dot = Isa::fma(weights, load_vector<Vector>(x + column), dot);
        });
      }
      WeightLoops<Isa>::add_totals({(dots[0] + dots[1]) + (dots[2] + dots[3])}, sums + row * kRegisterTokens);
    }
  }

  static FERRY_HOST_TARGET void widen(const Patch& patch, Index first_row, float* panel) {
    for (int r = 0; r < Isa::kPanelRows; ++r, panel += kPanelColumns) {
      const std::byte *block = first_block(patch, first_row + r),
                      *next = first_block(patch, first_row + r + Isa::kPanelRows);
#pragma GCC unroll 1
      for (float* to = panel; to < panel + patch.columns; to += kValues, block += F::kBytes, next += F::kBytes) {
        FERRY_HOST_UNROLL for (int at = 0; at < F::kBytes; at += kCacheLine) __builtin_prefetch(next + at, 0, 2);
        widen_block(block, [&](int column, Vector weights) FERRY_HOST_INLINED { store_vector(to + column, weights); });
      }
    }
  }
};

template <class Isa, int... kIndex>
constexpr std::array<FormatLoops, sizeof...(kIndex)> gguf_loops(std::integer_sequence<int, kIndex...>) {
  return {FormatLoops{WeightLoops<Isa>::template arrange<F32<Isa>>,
                      {GgufLoops<Isa, gguf::FormatAt<kIndex>>::stream},
                      GgufLoops<Isa, gguf::FormatAt<kIndex>>::widen}...};
}

}  // namespace
}  // namespace ferry::host
