// Attention for few queries in bf16, with no barrier until the end. A workgroup has kHeads heads of one token that
// share their keys, and a split of those. A team of kLanes threads takes whole keys, and keeps a softmax of its own.
#version 460
#include "offload/vulkan/shader.glsl"

#include "ops/attention/vulkan/attention.glsl"

layout(constant_id = 8) const int kHeads = 1;
layout(constant_id = 9) const int kLanes = 16;
layout(constant_id = 10) const int kAtOnce = 4;  // keys that a team fetches together

const int kTeams = kThreads / kLanes, kSubgroups = kThreads / kSubgroup;
// A thread's pieces of eight columns.
const int kOfKey = (kWidth / 8 + kLanes - 1) / kLanes, kOfValue = (kValues / 8 + kLanes - 1) / kLanes;

shared vec4 of_subgroups[kSubgroups * kHeads * kValues / 4];
shared vec2 softmaxes[kSubgroups * kHeads];

mat2x4 queries[kHeads * kOfKey], sums[kHeads * kOfValue];
float largest[kHeads], masses[kHeads];  // the former in bits
uvec4 keys_held[kAtOnce * kOfKey], values_held[kAtOnce * kOfValue];
int slots[kAtOnce];  // of the keys after those
uint present;        // a bit for each key that is held

int column_of(int piece) { return 8 * (thread() % kLanes + piece * kLanes); }
// Zeros past the width. There is no branch, so that all loads are under way together.
uvec4 piece_of(Address row, int piece, int width, bool is_there) {
  is_there = is_there && (8 * (piece + 1) * kLanes <= width || column_of(piece) < width);
  return U32x4(mix(spare_address(), row + 2 * column_of(piece), is_there)).at;
}

void start_head(int h, Address query) {
  largest[h] = -kInfinity, masses[h] = 0;
  [[unroll]] for (int p = 0; p < kOfKey; ++p)
    queries[h * kOfKey + p] = from_narrow(kBf16, piece_of(query, p, kWidth, true));
  [[unroll]] for (int p = 0; p < kOfValue; ++p)
    sums[h * kOfValue + p] = mat2x4(0);
}

void fetch(int i, int token, int key_head) {
  const Address key = key_at(token, key_head, slots[i]).values, value = value_at(token, key_head, slots[i]).values;
  [[unroll]] for (int p = 0; p < kOfKey; ++p)
    keys_held[i * kOfKey + p] = piece_of(key, p, kWidth, slots[i] >= 0);
  [[unroll]] for (int p = 0; p < kOfValue; ++p)
    values_held[i * kOfValue + p] = kLatent ? keys_held[i * kOfKey + p] : piece_of(value, p, kValues, slots[i] >= 0);
}

void find_slots(Keys keys, uint position, uint end) {
  [[unroll]] for (int i = 0; i < kAtOnce; ++i)
    slots[i] = slot_before(paging(), keys, position + i * kTeams + thread() / kLanes, end);
}

// Fetches the keys of `slots`, and finds those from `position` on.
void fetch_all(int token, int key_head, Keys keys, uint position, uint end) {
  present = 0;
  [[unroll]] for (int i = 0; i < kAtOnce; ++i)
    present |= uint(slots[i] >= 0) << i, fetch(i, token, key_head);
  find_slots(keys, position, end);
}

float score(int h, int i) {
  float sum = 0;
  [[unroll]] for (int p = 0; p < kOfKey; ++p)
    sum += dot_eight(queries[h * kOfKey + p], from_narrow(kBf16, keys_held[i * kOfKey + p]));
  return sum_across(sum, kLanes) * (a.scale * kLog2E);
}

// Brings a head's sums under a new largest score, and gives what its exponents count from.
float rebase(int h, float peak) {
  const float base = peak == -kInfinity ? 0 : peak, shrink = exp2(largest[h] - base);
  largest[h] = peak, masses[h] *= shrink;
  [[unroll]] for (int p = 0; p < kOfValue; ++p)
    sums[h * kOfValue + p] *= shrink;
  return base;
}

void add_value(int h, int i, float weight) {
  masses[h] += weight;
  [[unroll]] for (int p = 0; p < kOfValue; ++p)
    sums[h * kOfValue + p] += from_narrow(kBf16, values_held[i * kOfValue + p]) * weight;
}

void add_keys(int h) {
  float scores[kAtOnce], peak = largest[h];
  FERRY_REPEAT_4(i, kAtOnce, scores[i] = mix(-kInfinity, score(h, i), (present >> i & 1u) != 0))
  [[unroll]] for (int i = 0; i < kAtOnce; ++i)
    peak = scores[i] > peak ? scores[i] : peak;
  const float base = rebase(h, peak);
  [[unroll]] for (int i = 0; i < kAtOnce; ++i)
    add_value(h, i, exp2(scores[i] - base));
}

// A subgroup has several teams only if each thread has one piece.
void add_team(int h, int step) {
  const mat2x4 own = sums[h * kOfValue];
  masses[h] += subgroupShuffleXor(masses[h], step);
  sums[h * kOfValue] = own + mat2x4(subgroupShuffleXor(own[0], step), subgroupShuffleXor(own[1], step));
}

// The teams of a subgroup become one.
void hand_in(int h) {
  float peak = largest[h];
  FERRY_STEPS(step, kLanes, kSubgroup, peak = max(peak, subgroupShuffleXor(peak, step)))
  if (kLanes < kSubgroup) rebase(h, peak);
  FERRY_STEPS(step, kLanes, kSubgroup, add_team(h, step))
  const int own = thread() / kSubgroup * kHeads + h;
  if (lane() == 0) softmaxes[own] = vec2(peak, masses[h]);
  [[unroll]] for (int p = 0; p < 2 * kOfValue; ++p) {
    if (lane() < kLanes && column_of(p / 2) < kValues)
      of_subgroups[(own * kValues + column_of(p / 2)) / 4 + p % 2] = sums[h * kOfValue + p / 2][p % 2];
  }
}

void main() {
  uint rest = workgroup();
  const int blocks = ceil_div(a.group, kHeads), first_head = int(rest % blocks) * kHeads;
  const int key_head = int((rest /= blocks) % a.key_heads), split = int((rest /= a.key_heads) % splits()),
            token = int(rest / splits());
#define HEAD_OF(h) (key_head * a.group + min(first_head + h, a.group - 1))
  [[unroll]] for (int h = 0; h < kHeads; ++h)
    start_head(h, query_at(token, HEAD_OF(h)));
  // In the end, kThreads / kHeads threads have a head.
  const int head = thread() / (kThreads / kHeads);
  const float sink = sink_of(split, HEAD_OF(head));
  const Keys keys = keys_of(paging(), token);
  const uvec2 share = share_of(first_seen(keys), keys.count, split, kTeams);

  const uint kStep = kAtOnce * kTeams;
  find_slots(keys, share.x, share.y);
  fetch_all(token, key_head, keys, share.x + kStep, share.y);
  [[dont_unroll]] for (uint position = share.x;;) {
    FERRY_REPEAT_4(h, kHeads, add_keys(h))
    if ((position += kStep) >= share.y) break;
    fetch_all(token, key_head, keys, position + kStep, share.y);
  }
  FERRY_REPEAT_4(h, kHeads, hand_in(h))
  barrier();

  if (first_head + head >= a.group) return;
  for (int column = thread() % (kThreads / kHeads); column < kValues; column += kThreads / kHeads) {
    float peak = -kInfinity;
    [[unroll]] for (int s = 0; s < kSubgroups; ++s)
      peak = max(peak, softmaxes[s * kHeads + head].x);
    vec2 total = vec2(0);  // the mass, and the sum
    [[unroll]] for (int s = 0; s < kSubgroups; ++s) {
      const vec2 own = softmaxes[s * kHeads + head];
      total += exp2(own.x - (peak == -kInfinity ? 0 : peak)) *
               vec2(own.y, of_subgroups[((s * kHeads + head) * kValues + column) / 4][column % 4]);
    }
    write_activation(result_type(), result_at(split, token, HEAD_OF(head)) + uint(column) * size_of(result_type()),
                     total.y * finish_row(split, token, HEAD_OF(head), peak / kLog2E, total.x, sink, column == 0));
  }
}
