// Turns a wave's sums, the terms of a softmax, into the left operand of the next product without leaving registers.
#pragma once

#include "offload/omp/stage.hpp"

namespace ferry::heads {

template <mma::Mma M>
struct WeightsOperand {
  using T = typename M::Operand;
  static constexpr int kRun = sizeof(typename M::Run) / sizeof(T), kOwn = M::kSums / M::kRuns;
  /// Whether the lanes of a row each take their own part of a step. If not, each needs it all, and they exchange.
  static constexpr bool kInLane = M::kDepth == kRun * M::kRowLanes;
  /// A bf16 has too few bits for the contract's bound, so a weight is the sum of two.
  static constexpr int kTerms = sizeof(T) == 2 ? 2 : 1;

  /// The key that the scores' `column` must be of, for a lane's sums to be its run.
  static FERRY_INLINE unsigned key_of(unsigned column) {
    if (!kInLane || team::Stage<T, 8, 4>::template kByMatrices<M>) return column;
    const unsigned place = column % M::kColumns, fragment = column % M::kDepth / M::kColumns;
    return column / M::kDepth * M::kDepth + place / kOwn * kRun + fragment * kOwn + place % kOwn;
  }

  /// From the fragments of one band of rows.
  template <int kCount>
  FERRY_INLINE WeightsOperand(const typename M::Sums (&fragments)[kCount], int step, unsigned lane) {
    const int first = step * (M::kDepth / M::kColumns);
    FERRY_UNROLL for (int r = 0; r < M::kRuns; ++r) {
      float weights[kRun];
      FERRY_UNROLL for (int e = 0; e < kRun; ++e) {
        if constexpr (kInLane) {
          weights[e] = float(fragments[first + e / kOwn].value[r * kOwn + e % kOwn]);
        } else {
          const unsigned owner = (lane & ~((M::kRowLanes - 1) * M::kRowStep)) | e % M::kRowLanes * M::kRowStep;
          weights[e] =
              wave::shuffle(fragments[first + e / M::kColumns].value[e % M::kColumns / M::kRowLanes], int(owner));
        }
      }
      FERRY_UNROLL for (int w = 0; w < kRun / kTerms; ++w) {
        if constexpr (kTerms == 1) {
          terms[0][r].value[w] = bits_of(weights[w]);
        } else {
          const std::uint32_t high = narrow_bf16(weights[2 * w], weights[2 * w + 1]);
          terms[0][r].value[w] = high;
          terms[1][r].value[w] =
              narrow_bf16(weights[2 * w] - mma::widen(T{}, high, 0), weights[2 * w + 1] - mma::widen(T{}, high, 1));
        }
      }
    }
  }
  WeightsOperand() = default;

  typename M::Run terms[kTerms][M::kRuns];
};

}  // namespace ferry::heads
