// A workgroup has a row. Each thread keeps its first eight columns, and reads any others again.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/workgroup.glsl"
#include "ops/common/vulkan/deviation.glsl"
#include "ops/common/vulkan/rows.glsl"
#include "ops/norm/vulkan/arguments.h"

FERRY_ARGUMENTS(NormArguments)

#define FOR_OWN_COLUMNS(column) for (int column = 8 * thread(); column < a.width; column += 8 * kThreads)

mat2x4 held = mat2x4(0);

mat2x4 own(Rows rows, int column) {
  return column < 8 * kThreads ? held : read_eight(rows, workgroup(), column, a.width);
}
void put(Rows rows, int column, mat2x4 values) {
  const mat2x4 stored = write_eight(rows, workgroup(), column, a.width, values);
  if (column < 8 * kThreads) held = stored;
}

mat2x4 sum_at(int column) {
  mat2x4 sum = mat2x4(0);
  if (a.terms < 0) {
    sum = read_eight(a.x, workgroup(), column, a.width);
  } else if (a.terms > 0) {  // lavapipe would load a weight even in a loop of no turns
    for (Index term = Index(workgroup()) * a.terms, end = term + a.terms; term < end; ++term)
      sum += read_eight(a.x, term, column, a.width) * FLOAT(a.weights, term);
  }
  if (a.addend.data != 0) sum += read_eight(a.addend, workgroup(), column, a.width);
  if (a.accumulates != 0) sum += read_eight(a.stream, workgroup(), column, a.width);
  return sum;
}

// With zeros past the row's end.
mat2x4 deviations(Rows from, int column, float shrink, float mean) {
  precise mat2x4 all_eight = own(from, column) * shrink - mean;
  return mat2x4(mix(vec4(0), all_eight[0], lessThan(ivec4(0, 1, 2, 3), ivec4(a.width - column))),
                mix(vec4(0), all_eight[1], lessThan(ivec4(4, 5, 6, 7), ivec4(a.width - column))));
}

void normalise(Rows from, Rows gain, Rows to) {
  float shrink = 1, mean = 0, variance;
  for (;; shrink = kShrink) {
    float sum = 0, squares = 0;
    if (a.bias.data != 0) {
      FOR_OWN_COLUMNS(column) sum += total(deviations(from, column, shrink, 0));
      mean = workgroup_sum(sum) / a.width;
    }
    FOR_OWN_COLUMNS(column) {
      const mat2x4 values = deviations(from, column, shrink, mean);
      squares += dot_eight(values, values);
    }
    variance = workgroup_sum(squares) / a.width;
    if (variance < kInfinity || shrink < 1) break;
  }
  const float scale = inverse_deviation(variance, a.eps, shrink);
  FOR_OWN_COLUMNS(column) {
    precise mat2x4 values =
        matrixCompMult(deviations(from, column, shrink, mean) * scale, read_eight(gain, 0, column, a.width));
    put(to, column, a.bias.data != 0 ? values + read_eight(a.bias, 0, column, a.width) : values);
  }
}

void main() {
  if (a.stream.data != 0) {
    FOR_OWN_COLUMNS(column) put(a.stream, column, sum_at(column));
  } else if (8 * thread() < a.width) {
    held = read_eight(a.x, workgroup(), 8 * thread(), a.width);
  }
  const int norms = int(a.gain.data != 0) + int(a.second_gain.data != 0);
  [[dont_unroll]] for (int i = 0; i < norms; ++i)
    normalise(i > 0                ? a.to
              : a.stream.data != 0 ? a.stream
                                   : a.x,
              i > 0 ? a.second_gain : a.gain, i > 0 ? a.second_to : a.to);
}
