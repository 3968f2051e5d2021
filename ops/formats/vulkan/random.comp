// The bits of ops/formats/random_omp.cpp. A thread has a word.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/formats/vulkan/arguments.h"

FERRY_ARGUMENTS(RandomArguments)

void main() {
  const Index i = thread_of_grid();
  uint64_t x = a.seed * 0xD1342543DE82EF95ul + i * 0x9E3779B97F4A7C15ul;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ul;
  x = (x ^ x >> 27) * 0x94D049BB133111EBul;
  uint word = (uint(x >> 32) & uint(a.mask)) + uint(a.base);
  const int place = a.block_bytes > 0 ? int(4 * i % a.block_bytes) : 0;
  for (int b = 0; b < 4 && a.block_bytes > 0; ++b) {
    const int own = (place + b) % a.block_bytes - a.first_unit;
    if (own >= 0 && own < a.unit_count) word = bitfieldInsert(word, uint(a.units) >> 8 * own, 8 * b, 8);
  }
  if (4 * i + 4 <= a.bytes) {
    U32(a.to + 4 * i).at = word;
  } else {
    for (int b = 0; 4 * i + b < a.bytes; ++b) U8(a.to + 4 * i + b).at = uint8_t(word >> 8 * b);
  }
}
