#pragma once

#include <ferry/reduce.hpp>

#include "offload/launch.hpp"
#include "offload/pass.hpp"

namespace ferry {

struct ReduceCall {
  Reduction reduction;
  ConstView x;
  View out;
};

struct SoftmaxCall {
  ConstView x;
  View out;
};

/// out is [rows, parts], contiguous: a result for each of so many equal runs of a row.
void reduce_omp(const Launch& launch, Reduction reduction, const ConstView& x, const View& out);
void softmax_omp(const Launch& launch, const ConstView& x, const View& out);

/// `reduce_over`. Takes up to 1 MiB of workspace.
void reduce_over_omp(const Launch& launch, Reduction reduction, const ConstView& x, const View& out, Pass& pass);
/// Likewise the mean and 1 / sqrt(variance + eps), which have one shape and strides. Takes up to 2 MiB.
void moments_omp(const Launch& launch, const ConstView& x, double eps, const View& mean, const View& scale, Pass& pass);

// What the host runs in their place, given `Launch::isa`.
void reduce_on_host(const Launch& launch, Reduction reduction, const ConstView& x, const View& out);
void softmax_on_host(const Launch& launch, const ConstView& x, const View& out);

}  // namespace ferry
