#pragma once

#include <ferry/reduce.hpp>

#include "offload/launch.hpp"

namespace ferry {

/// out is [rows, parts], contiguous: a result for each of so many equal runs of a row.
void reduce_omp(const Launch& launch, Reduction reduction, const ConstView& x, const View& out);
void softmax_omp(const Launch& launch, const ConstView& x, const View& out);

// What the host runs in their place, given `Launch::isa`.
void reduce_on_host(const Launch& launch, Reduction reduction, const ConstView& x, const View& out);
void softmax_on_host(const Launch& launch, const ConstView& x, const View& out);

}  // namespace ferry
