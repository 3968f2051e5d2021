// `pooled::Heads`. A workgroup has a head, and a thread pairs of columns, which count from the end.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/functions.glsl"
#include "offload/vulkan/workgroup.glsl"
#include "ops/common/vulkan/paging.glsl"
#include "ops/common/vulkan/rows.glsl"
#include "ops/pooled/vulkan/arguments.h"

FERRY_ARGUMENTS(HeadArguments)

layout(constant_id = 2) const int kType = kBf16;
layout(constant_id = 3) const bool kOfResults = false;  // or of queries

Address from;

vec2 pair_at(int pair) {
  const int column = a.width - 2 - 2 * pair;
  const vec2 both = vec2(read_activation(kType, from + max(column, 0) * size_of(kType)),
                         read_activation(kType, from + max(column + 1, 0) * size_of(kType)));
  return mix(vec2(0), both, greaterThanEqual(column + ivec2(0, 1), ivec2(0)));
}
float frequency_at(int pair) { return float_or(2 * pair < a.rotary ? a.frequencies : 0ul, a.rotary / 2 - 1 - pair, 0); }

void main() {
  const int token = int(workgroup() / a.heads), head = int(workgroup() % a.heads);
  from = a.from + uint(token) * a.from_token + uint(head) * a.from_head;
  const Rows to = known(a.to, kType);
  vec2 own = pair_at(thread());
  float frequency = frequency_at(thread()), factor;
  const int position = max(keys_of(a.paging, token).count - 1, 0) * (kOfResults ? -1 : 1);
  if (kOfResults) {
    const float lse = FLOAT(a.lse, workgroup()), sink = FLOAT(a.sinks, head);
    factor = lse == -kInfinity ? 0 : sigmoid(lse - sink);
  } else {
    float squares = dot(own, own);
    [[dont_unroll]] for (int pair = thread() + kThreads; 2 * pair < a.width; pair += kThreads)
      squares += dot(pair_at(pair), pair_at(pair));
    squares = workgroup_sum(squares);
    factor = isinf(squares) ? kNan : inversesqrt(squares / a.width + a.eps);
  }
  [[dont_unroll]] for (int pair = thread(); 2 * pair < a.width; pair += kThreads) {
    if (pair >= kThreads) own = pair_at(pair), frequency = frequency_at(pair);
    own *= factor;
    if (2 * pair < a.rotary) {
      const vec2 turn = cos_and_sin(float(position) * frequency) * a.magnitude;
      own = vec2(own.x * turn.x - own.y * turn.y, own.x * turn.y + own.y * turn.x);
    }
    if (2 * pair + 1 < a.width) write(to, workgroup(), a.width - 2 - 2 * pair, own.x);
    write(to, workgroup(), a.width - 1 - 2 * pair, own.y);
  }
  [[dont_unroll]] for (int column = a.width + thread(); column < a.padded; column += kThreads)
    write(to, workgroup(), column, 0);
}
