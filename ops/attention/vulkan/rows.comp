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

shared float exchanged[kThreads];
shared uint peaks[4];

float entry(Address row, int column) { return read_activation(a.from_type, row + uint(column) * size_of(a.from_type)); }

// Gives the mean, the scale, and the factor that both are for.
vec3 find_moments(Address row) {
  for (float shrink = 1;; shrink = kShrink) {
    float mean = 0, squares = 0;
    if (a.bias != 0) {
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
  if (column >= a.normed) return entry(row, column);
  precise float value = (entry(row, column) * moments.z - moments.x) * moments.y * entry(a.gain, column);
  return a.bias != 0 ? value + entry(a.bias, column) : value;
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
  const bool is_fp4 = a.kind == kKeysFp4, has_code = column < codes_in(a.kind);
  const int run = is_fp4 ? 32 : a.kind == kPooledFp8 ? 64 : 128;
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
    write_activation(kBf16, tail_of(a.kind, key) + 2 * column, value);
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

void main() {
  const int blocks = ceil_div(a.width, kThreads), runs = ceil_div(a.heads, a.each);
  const int block = int(workgroup() % blocks), first_head = int(workgroup() / blocks % runs) * a.each;
  const int token = int(workgroup() / blocks / runs), column = block * kThreads + thread(),
            within = min(column, a.width - 1);
  const Keys keys = keys_of(a.paging, token);
  const int groups = keys.count / max(a.ratio, 1), position = max(keys.count - max(a.ratio, 1), 0);
  const int slot = a.ratio == 0                     ? slot_if_seen(a.paging, keys, keys.count - 1)
                   : keys.count == groups * a.ratio ? slot_of_group(a.paging, keys, groups - 1, a.ratio)
                                                    : -1;
  if (a.visible != 0 && first_head + column == 0) INTEGER(a.visible, token) = keys.count;
  if (a.page_size > 0 && slot < 0) return;

  const int turned = within - a.first_turned;
  int partner = within;
  vec2 turn = vec2(1, 0);
  if (turned >= 0 && turned < 2 * a.pairs) {
    const bool leads = a.half_split != 0 ? turned < a.pairs : turned % 2 == 0;
    const int pair = a.half_split != 0 ? turned % a.pairs : turned / 2, apart = a.half_split != 0 ? a.pairs : 1;
    turn = cos_and_sin(float(position) * FLOAT(a.frequencies, pair)) * a.magnitude * vec2(1, leads ? -1 : 1);
    partner += leads ? apart : -apart;
  }
  for (int head = first_head; head < min(first_head + a.each, a.heads); ++head) {
    const Address row = a.from + token * a.from_token + head * a.from_head;
    const vec3 moments = block * kThreads < a.normed ? find_moments(row) : vec3(0);
    float value = normed(row, within, moments);
    if (partner != within) value = value * turn.x + normed(row, partner, moments) * turn.y;
    if (a.hadamard != 0) value = rotated(value);
    if (a.kind != kWide) {
      pack(key_at(a.kind, a.to, a.to_token, a.page_size, slot), column, value);
    } else if (column < a.width) {
      const Index start = a.page_size > 0 ? (Index(slot) * a.heads + head) * a.width * size_of(a.to_type)
                                          : token * a.to_token + head * a.to_head;
      write_activation(a.to_type, a.to + start + uint(column) * size_of(a.to_type), value);
    }
  }
}
