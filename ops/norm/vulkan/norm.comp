// A workgroup has a row. Each thread keeps its first eight columns, and reads any others again.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/workgroup.glsl"
#include "ops/common/vulkan/deviation.glsl"
#include "ops/common/vulkan/rows.glsl"
#include "ops/norm/vulkan/arguments.h"

FERRY_ARGUMENTS(NormArguments)

layout(constant_id = 2) const int kKnown = kAnyRows;
layout(constant_id = 3) const int kTerms = -1;  // -1 for x as it is
layout(constant_id = 4) const int kNorms = 1;
layout(constant_id = 5) const bool kStream = false;
layout(constant_id = 6) const bool kAddend = false;
layout(constant_id = 7) const bool kAccumulates = false;
layout(constant_id = 8) const bool kBias = false;
layout(constant_id = 9) const bool kShort = false;  // whether the threads keep the whole row

#define FOR_OWN_COLUMNS(column) \
  for (int column = 8 * thread(); column < a.width && (!kShort || column == 8 * thread()); column += 8 * kThreads)

mat2x4 held = mat2x4(0), gain_held = mat2x4(0);

bool is_held(int column) { return kShort || column < 8 * kThreads; }
mat2x4 eight_of(Rows rows, Index row, int column) { return read_eight(known(rows, kKnown), row, column, a.width); }
mat2x4 own(Rows rows, int column) { return is_held(column) ? held : eight_of(rows, workgroup(), column); }
void put(Rows rows, int column, mat2x4 values) {
  const mat2x4 stored = write_eight(known(rows, kKnown), workgroup(), column, a.width, values);
  if (is_held(column)) held = stored;
}

mat2x4 sum_at(int column) {
  mat2x4 sum = mat2x4(0);
  if (kTerms < 0) sum = eight_of(a.x, workgroup(), column);
  const Index first = Index(workgroup()) * kTerms;
  for (int term = 0; term < kTerms; ++term) sum += eight_of(a.x, first + term, column) * FLOAT(a.weights, first + term);
  if (kAddend) sum += eight_of(a.addend, workgroup(), column);
  if (kAccumulates) sum += eight_of(a.stream, workgroup(), column);
  return sum;
}

// With zeros past the row's end.
mat2x4 deviations(Rows from, int column, float shrink, float mean) {
  precise mat2x4 all_eight = own(from, column) * shrink - mean;
  if (kKnown != kAnyRows) return all_eight;
  return mat2x4(mix(vec4(0), all_eight[0], lessThan(ivec4(0, 1, 2, 3), ivec4(a.width - column))),
                mix(vec4(0), all_eight[1], lessThan(ivec4(4, 5, 6, 7), ivec4(a.width - column))));
}

void normalise(Rows from, Rows gain, Rows to) {
  float shrink = 1, mean = 0, variance;
  for (;; shrink = kShrink) {
    float sum = 0, squares = 0;
    if (kBias) {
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
    precise mat2x4 values = matrixCompMult(deviations(from, column, shrink, mean) * scale,
                                           is_held(column) ? gain_held : eight_of(gain, 0, column));
    put(to, column, kBias ? values + eight_of(a.bias, 0, column) : values);
  }
}

void hold_gain(Rows gain) {
  if (8 * thread() < a.width) gain_held = eight_of(gain, 0, 8 * thread());
}

void main() {
  if (kNorms > 0) hold_gain(a.gain);
  if (kStream) {
    FOR_OWN_COLUMNS(column) put(a.stream, column, sum_at(column));
  } else if (8 * thread() < a.width) {
    held = eight_of(a.x, workgroup(), 8 * thread());
  }
  if (kNorms > 0) normalise(kStream ? a.stream : a.x, a.gain, a.to);
  if (kNorms > 1) hold_gain(a.second_gain), normalise(a.to, a.second_gain, a.second_to);
}
