// A thread has eight columns of all of a token's streams.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/streams/vulkan/streams.glsl"

void main() {
  const int runs = ceil_div(a.hidden, 8 * kThreads), column = 8 * (int(workgroup() % runs) * kThreads + thread());
  if (column >= a.hidden) return;
  mix_streams(workgroup() / runs, column);
  write_streams(workgroup() / runs, column);
}
