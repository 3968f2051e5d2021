// A thread has one pair of every head of a token.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/functions.glsl"
#include "ops/rope/vulkan/arguments.h"

FERRY_ARGUMENTS(RopeArguments)

void main() {
  const Index token = thread_of_grid() / a.pairs, pair = thread_of_grid() - token * a.pairs;
  if (token >= a.tokens) return;
  const vec2 turn = cos_and_sin(float(INTEGER(a.positions, token)) * FLOAT(a.frequencies, pair)) * a.magnitude;
  const i64vec2 at =
      (a.half_split != 0 ? i64vec2(pair, pair + a.pairs) : i64vec2(2 * pair, 2 * pair + 1)) * size_of(a.type);
  for (int head = 0; head < a.heads; ++head) {
    const Address from = a.from + token * a.from_token + head * a.from_head,
                  to = a.to + token * a.to_token + head * a.to_head;
    const float first = read_activation(a.type, from + at.x), second = read_activation(a.type, from + at.y);
    write_activation(a.type, to + at.x, first * turn.x - second * turn.y);
    write_activation(a.type, to + at.y, first * turn.y + second * turn.x);
  }
}
