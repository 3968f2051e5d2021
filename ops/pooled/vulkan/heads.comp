// `pooled::Heads`. A workgroup has a head.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/functions.glsl"
#include "offload/vulkan/workgroup.glsl"
#include "ops/common/vulkan/paging.glsl"
#include "ops/common/vulkan/rows.glsl"
#include "ops/pooled/vulkan/arguments.h"

FERRY_ARGUMENTS(HeadArguments)

void main() {
  const int token = int(workgroup() / a.heads), head = int(workgroup() % a.heads), plain = a.width - a.rotary;
  const Rows from = Rows(a.from + token * a.from_token + head * a.from_head, 0, a.to.type, 0);
  float factor;
  if (a.lse != 0) {
    const float own = FLOAT(a.lse, workgroup());
    factor = own == -kInfinity ? 0 : sigmoid(own - FLOAT(a.sinks, head));
  } else {
    float squares = 0;
    for (int column = thread(); column < a.width; column += kThreads)
      squares += read(from, 0, column) * read(from, 0, column);
    squares = workgroup_sum(squares);
    factor = isinf(squares) ? kNan : inversesqrt(squares / a.width + a.eps);
  }
  for (int column = thread(); column < a.padded; column += kThreads)
    if (column < plain || column >= a.width)
      write(a.to, workgroup(), column, column < plain ? read(from, 0, column) * factor : 0);
  for (int pair = thread(); 2 * pair < a.rotary; pair += kThreads) {
    const int position = max(keys_of(a.paging, token).count - 1, 0) * (a.lse != 0 ? -1 : 1), column = plain + 2 * pair;
    const vec2 turn = cos_and_sin(float(position) * FLOAT(a.frequencies, pair)) * a.magnitude;
    const vec2 own = vec2(read(from, 0, column), read(from, 0, column + 1)) * factor;
    write(a.to, workgroup(), column, own.x * turn.x - own.y * turn.y);
    write(a.to, workgroup(), column + 1, own.x * turn.y + own.y * turn.x);
  }
}
