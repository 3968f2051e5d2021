// A workgroup has a row. The reductions have the numbers of ferry::Reduction.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/common/vulkan/rows.glsl"
#include "ops/reduce/vulkan/arguments.h"

FERRY_ARGUMENTS(ReduceArguments)

const int kSquares = 1, kMax = 2, kMin = 3, kMaxAbs = 4, kMean = 5, kProduct = 6;

shared float parts[kThreads];

float joined(float x, float y) {
  if (a.reduction == kMax || a.reduction == kMaxAbs) return x > y || isnan(x) ? x : y;
  if (a.reduction == kMin) return x < y || isnan(x) ? x : y;
  return a.reduction == kProduct ? x * y : x + y;
}

void main() {
  float own = a.reduction == kMax ? -kInfinity : a.reduction == kMin ? kInfinity : a.reduction == kProduct ? 1 : 0;
  for (int j = thread(); j < a.columns; j += kThreads) {
    const float value = read(a.from, workgroup(), j);
    own = joined(own, a.reduction == kSquares ? value * value : a.reduction == kMaxAbs ? abs(value) : value);
  }
  for (int step = kThreads / 2; step > 0; step /= 2) {
    if (thread() >= step && thread() < 2 * step) parts[thread()] = own;
    barrier();
    if (thread() < step) own = joined(own, parts[thread() + step]);
  }
  if (thread() == 0)
    FLOAT(a.to.data, workgroup()) = a.reduction != kMean ? own : a.columns > 0 ? own / a.columns : kNan;
}
