#ifndef FERRY_NORM_ARGUMENTS_H
#define FERRY_NORM_ARGUMENTS_H

#include "ops/common/vulkan/arguments.h"

FERRY_SHARED_BEGIN

/// If there is a `stream`, it becomes x, or the sum of its rows by `weights`, plus `addend`; plus itself, if it
/// accumulates. That or else x gets an RMS norm, or with `bias` a layer norm. Whatever is absent is left out.
struct NormArguments {
  Rows x, addend, stream, gain, bias, to, second_gain, second_to;
  Address weights;
  int width;
  float eps;
};

FERRY_SHARED_END

#endif
