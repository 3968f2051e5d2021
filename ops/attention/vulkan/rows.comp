// `RowBlock` of ops/attention/row_job.hpp. 128 threads have a block of as many columns, of a few heads of one token.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/functions.glsl"
#include "offload/vulkan/workgroup.glsl"
#include "ops/attention/vulkan/arguments.h"
#include "ops/common/vulkan/caches.glsl"
#include "ops/common/vulkan/deviation.glsl"
#include "ops/common/vulkan/paging.glsl"

FERRY_ARGUMENTS(RowArguments)

layout(constant_id = 2) const int kFromType = kBf16;
layout(constant_id = 3) const int kToType = kBf16;
layout(constant_id = 4) const int kKind = kWide;
layout(constant_id = 5) const bool kNormed = false;
layout(constant_id = 6) const bool kBias = false;
layout(constant_id = 7) const bool kHadamard = false;
layout(constant_id = 8) const bool kGroups = false;  // whether there is a ratio
layout(constant_id = 9) const bool kToCache = false;

shared float exchanged[kThreads];
shared uint peaks[4];

float entry(Address row, int column) { return read_activation(kFromType, row + uint(column) * size_of(kFromType)); }

// Gives the mean, the scale, and the factor that both are for.
vec3 find_moments(Address row) {
  for (float shrink = 1;; shrink = kShrink) {
    float mean = 0, squares = 0;
    if (kBias) {
      for (int j = thread(); j < a.normed; j += kThreads) mean += entry(row, j) * shrink;
      mean = workgroup_sum(mean) / a.normed;
    }
    for (int j = thread(); j < a.normed; j += kThreads) {
      precise float deviation = entry(row, j) * shrink - mean;
      squares += deviation * deviation;
    }
    const float variance = workgroup_sum(squares) / a.normed;
    if (variance < kInfinity || shrink < 1) return vec3(mean, inverse_deviation(variance, a.eps, shrink), shrink);
  }
}

float normed(Address row, int column, vec3 moments) {
  if (!kNormed || column >= a.normed) return entry(row, column);
  precise float value = (entry(row, column) * moments.z - moments.x) * moments.y * entry(a.gain, column);
  return kBias ? value + entry(a.bias, column) : value;
}

float rotated(float value) {
  for (int step = 1; step < kThreads; step *= 2) {
    barrier();
    exchanged[thread()] = value;
    barrier();
    value = exchanged[thread() ^ step] + ((thread() & step) == 0 ? value : -value);
  }
  return value * 0.0883883476;  // 128^-1/2
}

void pack(Key key, int column, float value) {
  const bool is_fp4 = kKind == kKeysFp4, has_code = column < codes_in(kKind);
  const int run = is_fp4 ? 32 : kKind == kPooledFp8 ? 64 : 128;
  const uint largest = floatBitsToUint(is_fp4 ? 6 : 448);
  barrier();
  if (thread() < 4) peaks[thread()] = largest - ((is_fp4 ? 126 : 13) << 23);
  barrier();
  atomicMax(peaks[thread() / run], floatBitsToUint(value) & 0x7FFFFFFFu, kInWorkgroup);
  barrier();
  const uint peak = peaks[thread() / run];
  const int exponent = int(peak - largest) + 0x7FFFFF >> 23;
  const bool is_finite = peak < 0x7F800000u;
  const float scaled = is_finite ? value * power_of_two(-exponent) : 0,
              scale = is_finite ? power_of_two(exponent) : kNan;
  const uint nibbles = to_e2m1(scaled) | subgroupShuffleXor(to_e2m1(scaled), 1) << 4;
  if (column >= a.width) return;
  if (!has_code) {
    write_activation(kBf16, tail_of(kKind, key) + 2 * column, value);
  } else if (!is_fp4) {
    U8(key.values + column).at = uint8_t(to_e4m3(scaled));
  } else if (column % 2 == 0) {
    U8(key.values + column / 2).at = uint8_t(nibbles);
  }
  if (column % run != 0) return;
  if (run < 128) {
    U8(key.scales + column / run).at = uint8_t(has_code ? floatBitsToUint(scale) >> 23 : 0u);
  } else if (has_code) {
    FLOAT(key.scales, column / run) = scale;
  }
}

// Of a head: this thread's entry and its partner, before they are turned.
vec2 pair_of(int token, int head, int block, int column, int partner) {
  const Address row = a.from + uint(token) * a.from_token + uint(head) * a.from_head;
  const vec3 moments = kNormed && block * kThreads < a.normed ? find_moments(row) : vec3(0);
  return vec2(normed(row, column, moments), normed(row, partner, moments));
}

void main() {
  uint rest = workgroup();
  const int blocks = ceil_div(a.width, kThreads), block = int(rest % blocks);
  const int first_head = int((rest /= blocks) % a.runs) * a.each, token = int(rest / a.runs);
  const int column = block * kThreads + thread(), within = min(column, a.width - 1);
  const int turned = within - a.first_turned, apart = a.half_split != 0 ? a.pairs : 1;
  const bool turns = turned >= 0 && turned < 2 * a.pairs,
             leads = a.half_split != 0 ? turned < a.pairs : turned % 2 == 0;
  const int partner = !turns ? within : leads ? within + apart : within - apart;
  const float frequency = float_or(turns ? a.frequencies : 0ul,
                                   a.half_split == 0 ? turned / 2
                                   : leads           ? turned
                                                     : turned - apart,
                                   0);
  // Most tokens end no group. For the others, these loads need not wait for the token's place.
  vec2 pair = kGroups ? vec2(0) : pair_of(token, first_head, block, within, partner);

  const Keys keys = keys_of(a.paging, token);
  const int ratio = kGroups ? a.ratio : 1, groups = keys.count / ratio, position = max(keys.count - ratio, 0);
  const int slot = !kToCache                      ? 0
                   : !kGroups                     ? slot_if_seen(a.paging, keys, keys.count - 1)
                   : keys.count == groups * ratio ? slot_of_group(a.paging, keys, groups - 1, ratio)
                                                  : -1;
  if (kBias && a.visible != 0 && first_head + column == 0) INTEGER(a.visible, token) = keys.count;
  const vec2 turn = cos_and_sin(float(position) * frequency) * a.magnitude * vec2(1, leads ? -1 : 1);
  if (slot < 0) return;
  [[dont_unroll]] for (int head = first_head; head < min(first_head + a.each, a.heads); ++head) {
    if (kGroups || head > first_head) pair = pair_of(token, head, block, within, partner);
    float value = turns ? pair.x * turn.x + pair.y * turn.y : pair.x;
    if (kHadamard) value = rotated(value);
    if (kKind != kWide) {
      pack(key_at(kKind, a.to, a.to_token, a.page_size, slot), column, value);
    } else if (column < a.width) {
      const Index start = kToCache ? (Index(slot) * a.heads + head) * a.width * size_of(kToType)
                                   : uint(token) * a.to_token + uint(head) * a.to_head;
      write_activation(kToType, a.to + start + uint(column) * size_of(kToType), value);
    }
  }
}
