#ifndef FERRY_ARITHMETIC_ARGUMENTS_H
#define FERRY_ARITHMETIC_ARGUMENTS_H

#include "offload/vulkan/shared.h"

FERRY_SHARED_BEGIN

const int kLoops = 5;

/// Loops over `to`, `from` and `other`, the innermost first.
struct StridedArguments {
  Address to, from, other;
  Index count, extents[kLoops], strides[3 * kLoops];
  Index axis_extent, axis_stride;  // of a gather
  int job, rank, to_type, from_type;
  int size, index_size;  // in bytes, of what is moved as it is and of a gather's indices
};

const int kMove = 0, kConvert = 1, kAdd = 2, kGather = 3;

FERRY_SHARED_END

#endif
