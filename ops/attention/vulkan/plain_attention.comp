// Attention by f32 multiply-adds. 128 threads have kHeads heads of one token that share their keys, a split of those,
// and up to 1,024 columns of the values. For each 32 keys, four threads score a key; a thread weighs a key for a head;
// and a thread adds up eight columns of some of the values.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/attention/vulkan/attention.glsl"

layout(constant_id = 8) const int kHeads = 4;
layout(constant_id = 9) const int kAbreast = 16;  // threads across the values: a power of two

const int kKeys = 32;

shared float scores[4 * kKeys], weights[4 * kKeys], masses[4 * kKeys], factors[4];
shared int slots[kKeys];
shared vec4 of_threads[2 * kThreads];

void score(int token, int key_head, int first_head, Keys keys, uint position, uint end) {
  const int key = thread() / 4, slot = slot_before(a.paging, keys, position + key, end);
  vec4 dots = vec4(0);
  if (slot >= 0) {
    const Key own = key_at(token, key_head, slot);
    for (int column = thread() % 4 * 8; column < kWidth; column += 32) {
      const mat2x4 entries = entries_of(kKind, kType, kWhole, own, column, kWidth);
      [[unroll]] for (int h = 0; h < kHeads; ++h) {
        const Address query = query_at(token, key_head * a.group + min(first_head + h, a.group - 1));
        dots[h] += dot_eight(entries, read_eight(kType, kWhole, query, column, kWidth));
      }
    }
  }
  dots += subgroupShuffleXor(dots, 1);
  dots += subgroupShuffleXor(dots, 2);
  scores[thread() % 4 * kKeys + key] = slot >= 0 ? dots[thread() % 4] * a.scale : -kInfinity;
  if (thread() % 4 == 0) slots[key] = slot;
}

void main() {
  uint rest = workgroup();
  const int blocks = ceil_div(a.group, kHeads), parts = ceil_div(kValues, 8 * kAbreast);
  const int first_head = int(rest % blocks) * kHeads,
            column = 8 * (int((rest /= blocks) % parts) * kAbreast + thread() % kAbreast);
  const int key_head = int((rest /= parts) % a.key_heads), split = int((rest /= a.key_heads) % a.splits),
            token = int(rest / a.splits);
  const Keys keys = keys_of(a.paging, token);
  const uvec2 share = share_of(first_seen(keys), keys.count, split, kKeys);

  const int head = thread() / kKeys;
  float largest = -kInfinity, mass = 0;
  mat2x4 sums[kHeads];
  [[unroll]] for (int h = 0; h < kHeads; ++h)
    sums[h] = mat2x4(0);
  for (uint position = share.x; position < share.y; position += kKeys) {
    score(token, key_head, first_head, keys, position, share.y);
    barrier();
    if (head < kHeads) {
      const float before = largest;
      for (int key = 0; key < kKeys; ++key)
        largest = scores[head * kKeys + key] > largest ? scores[head * kKeys + key] : largest;
      const float base = largest == -kInfinity ? 0 : largest, shrink = exp(before - base);
      mass = mass * shrink + (weights[thread()] = exp(scores[thread()] - base));
      if (thread() % kKeys == 0) factors[head] = shrink;
    }
    barrier();
    [[unroll]] for (int h = 0; h < kHeads; ++h)
      sums[h] *= factors[h];
    for (int key = thread() / kAbreast; key < kKeys && column < kValues; key += kThreads / kAbreast) {
      if (slots[key] < 0) continue;
      const mat2x4 values = entries_of(kKind, kType, kWhole, value_at(token, key_head, slots[key]), column, kValues);
      [[unroll]] for (int h = 0; h < kHeads; ++h)
        sums[h] += values * weights[h * kKeys + key];
    }
    barrier();
  }

  masses[thread()] = mass;
  barrier();
  if (thread() % kKeys == 0 && head < kHeads && first_head + head < a.group) {
    for (int key = 1; key < kKeys; ++key) mass += masses[thread() + key];
    const int own = key_head * a.group + first_head + head;
    factors[head] = finish_row(split, token, own, largest, mass, sink_of(split, own), true);
  }
  [[unroll]] for (int h = 0; h < kHeads; ++h) {
    if (first_head + h >= a.group) break;
    barrier();
    of_threads[2 * thread()] = sums[h][0], of_threads[2 * thread() + 1] = sums[h][1];
    barrier();
    const int first = column - thread() % kAbreast * 8;
    const Address to = result_at(split, token, key_head * a.group + first_head + h);
    for (int j = thread(); j < min(8 * kAbreast, kValues - first); j += kThreads) {
      float sum = 0;
      for (int i = j / 4; i < 2 * kThreads; i += 2 * kAbreast) sum += of_threads[i][j % 4];
      write_activation(result_type(), to + uint(first + j) * size_of(result_type()), sum * factors[h]);
    }
  }
}
