// The loops of `RealLoops` that attention needs beside its products.
#pragma once

#include "ops/host/functions.hpp"

namespace ferry::host {
namespace {

template <class Isa, class Real>
struct AttentionLoops {
  using S = Vectors<Isa, Real>;
  using F = Functions<Isa, Real>;
  using V = typename S::V;

  static FERRY_HOST_TARGET void gather(Type type, const std::byte* const* from, const std::byte* const* ahead,
                                       Index rows, Index columns, Real* to, Index pitch) {
    const Index size = size_of(type);
    for (Index i = 0; i < rows; ++i, to += pitch) {
      const std::byte *row = from[i], *later = ahead[i];
      S::each(columns, [&](Index j, auto count) FERRY_HOST_INLINED {
        prefetch(later, j * size);
        S::store(to + j, S::load(type, row, j, count));
      });
    }
  }

  // A lane is a row, so nothing crosses lanes.
  static FERRY_HOST_TARGET void weigh_columns(Part scores, Index rows, Index keys, const Softmaxes<Real>& running,
                                              Part sums, Index values) {
    for (Index r = 0; r < rows; r += S::kLanes) {
      Real *first = reinterpret_cast<Real*>(scores.data) + r, *sum = reinterpret_cast<Real*>(sums.data) + r;
      const V before = S::load(running.largest + r);
      V peak = before, mass = {};
      for (Index s = 0; s < keys; ++s) peak = S::max(peak, S::load(first + s * scores.row));
      const V base = peak == -S::kHuge ? V{} : peak, shrink = F::exp(before - base);
      for (Index s = 0; s < keys; ++s) mass += weigh(first + s * scores.row, base);
      S::store(running.largest + r, peak);
      S::store(running.mass + r, S::fma(S::load(running.mass + r), shrink, mass));
      for (Index c = 0; c < values; ++c) S::store(sum + c * sums.row, S::load(sum + c * sums.row) * shrink);
    }
  }

  static FERRY_HOST_TARGET void weigh_rows(Part scores, Index rows, Index keys, const Softmaxes<Real>& running,
                                           Part sums, Index values) {
    for (Index r = 0; r < rows; ++r) {
      Real *first = reinterpret_cast<Real*>(scores.data) + r * scores.row,
           *sum = reinterpret_cast<Real*>(sums.data) + r * sums.row;
      const V before = S::all(running.largest[r]);
      const V peak =
          S::max(before, S::largest(keys, [&](Index s, auto) FERRY_HOST_INLINED { return S::load(first + s); }));
      const V base = peak == -S::kHuge ? V{} : peak;
      if (peak[0] > before[0]) {
        const V shrink = F::exp(before - base);
        running.largest[r] = peak[0], running.mass[r] *= shrink[0];
        for (Index c = 0; c < values; c += S::kLanes) S::store(sum + c, S::load(sum + c) * shrink);
      }
      running.mass[r] += S::sum(keys, [&](Index s, auto) FERRY_HOST_INLINED { return weigh(first + s, base); })[0];
    }
  }

 private:
  static FERRY_HOST_INLINE V weigh(Real* scores, V base) {
    const V weights = F::exp(S::load(scores) - base);
    return S::store(scores, weights), weights;
  }
};

}  // namespace
}  // namespace ferry::host
