#pragma once

#include <ferry/gather.hpp>

#include "offload/launch.hpp"

namespace ferry {

/// out[i] = the element of x that lies indices[i] * stride past x[i]. All three have one shape.
struct GatherCall {
  ConstView x, indices;
  Index extent, stride;  ///< Of the axis.
  View out;
  std::int32_t* fault = nullptr;  ///< If given, set to 1 by an index out of range.
};

void gather_omp(const Launch& launch, const GatherCall& call);

/// Sorts each line of indices along the last dimension. An entry of `order` is the place that an index names, times
/// 2^32, plus its own place in the line. Those out of range come last. `order` and `spare` are contiguous, and i64.
struct SortCall {
  ConstView indices;
  Index extent;
  View order, spare;
  std::int32_t* fault = nullptr;
};

void sort_omp(const Launch& launch, const SortCall& call);
void sort_on_host(const Launch& launch, const SortCall& call);

/// How a term meets what is there.
enum class Joining : std::int32_t { add, multiply, maximum, minimum, replace };

/// out = before, joined with the entries of x that `order` sends to each place along the last dimension. `order` has
/// x's shape, and may repeat in the other dimensions. `out` may be `before`.
struct ScatterCall {
  Joining joining;
  ConstView before, x, order;
  View out;
};

void scatter_omp(const Launch& launch, const ScatterCall& call);

/// From 0, or `extent` if it is out of range.
constexpr Index place_of(Index index, Index extent) {
  return index >= extent || index < -extent ? extent : index < 0 ? index + extent : index;
}

}  // namespace ferry
