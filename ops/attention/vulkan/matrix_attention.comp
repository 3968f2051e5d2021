// Flash attention in bf16 on cooperative matrices. A workgroup has kRows rows, which are the heads of a sequence's
// tokens that share their keys, and a split of those. The subgroups that share some rows also divide the columns
// of their sums.
//
// A value's power of two goes into its weight, so the running maximum is of the score and that exponent together, and
// no weight is above 1.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/matrices.glsl"
#include "ops/attention/vulkan/attention.glsl"
#include "ops/common/vulkan/rows.glsl"

layout(constant_id = 8) const int kParts = 1;
layout(constant_id = 9) const int kKeys = 32;   // of a tile
layout(constant_id = 10) const int kTerms = 1;  // of f16 that make a weight

const int kApart = kLatent ? 0 : kValues;
#include "ops/common/vulkan/key_tiles.glsl"

const int kStrips = (kValues + kN - 1) / kN, kOwnStrips = (kStrips + kParts - 1) / kParts;
const int kPairs = (kKeys / 2 + kRowLanes - 1) / kRowLanes;

shared float row_factors[kRows];
// What a staged 1 stands for in the key; the value's exponent, or -infinity if there is no key; and its power of two.
shared vec4 of_keys[kKeys];

void fetch_slot(int token, int key_head, int slot) {
  clear(0), clear(kHeld);
  if (slot < 0) return;
  fetch(0, kKind, key_at(token, key_head, slot), kWidth);
  if (!kLatent) fetch(kHeld, kWide, value_at(token, key_head, slot), kValues);
}

// Of this thread's row. The first is in bits, and the mass is this thread's part.
float query_factor = 0, largest = -kInfinity, mass = 0;

// The weights' terms replace the first part's scores.
void weigh(uint position, uvec2 seen) {
  const int row = thread() / kRowLanes;
  vec2 own[kPairs];
  float peak = largest;
  [[unroll]] for (int i = 0; i < 2 * kPairs; ++i) {
    const int wanted = 2 * (thread() % kRowLanes + i / 2 * kRowLanes) + i % 2, key = wanted % kKeys;
    const vec2 of_key = of_keys[key].xy;
    float score = 0;
    [[unroll]] for (int part = 0; part < kParts; ++part)
      score += uintBitsToFloat(scores[(part * kRows + row) * kScorePitch + key]);
    const bool is_seen = position + key - seen.x < seen.y - seen.x;
    const bool counts = all(bvec3(wanted == key, is_seen, of_key.y != -kInfinity));
    own[i / 2][i % 2] = score = mix(-kInfinity, score * of_key.x * query_factor, counts);
    peak = mix(peak, score + of_key.y, score + of_key.y > peak);
  }
  FERRY_STEPS(step, 1, kRowLanes, peak = max(peak, subgroupShuffleXor(peak, step)))
  const float base = peak == -kInfinity ? 0 : peak, shrink = exp2(largest - base);
  largest = peak, mass *= shrink;
  if (thread() % kRowLanes == 0) row_factors[row] = shrink;
  subgroup_barrier();
  [[unroll]] for (int i = 0; i < kPairs; ++i) {
    const int pair = thread() % kRowLanes + i * kRowLanes;
    if (kRowLanes > kKeys / 2 && pair >= kKeys / 2) break;
    const vec2 terms = exp2(own[i] - base);
    const vec2 weights = terms * vec2(of_keys[2 * pair].z, of_keys[2 * pair + 1].z);
    mass += terms.x + terms.y;
    scores[row * kScorePitch + pair] = to_halves(kTerms == 2 ? leading(weights) : weights);
    if (kTerms == 2) scores[row * kScorePitch + kKeys / 2 + pair] = to_halves(weights - leading(weights));
  }
}

void main() {
  // A token has the tiles of rows that start among its heads. Later tokens see more keys, so they come first.
  uint rest = workgroup();
  const int blocks = ceil_div(a.group, kRows), block = int(rest % blocks),
            key_head = int((rest /= blocks) % a.key_heads);
  const int split = int((rest /= a.key_heads) % splits()), token = a.tokens - 1 - int(rest / splits());
  const Span span = span_of(paging(), token);
  const Index before = token < span.end ? (token - max(span.begin, 0l)) * a.group : 0l;
  const int first_row = int(-before & kRows - 1) + block * kRows;
  if (first_row >= a.group) return;
  const int rows = int(min((clamp(span.end, token + 1l, Index(a.tokens)) - token) * a.group - first_row, Index(kRows)));
#define TOKEN_OF(row) (token + (first_row + min(row, rows - 1)) / a.group)
#define HEAD_OF(row) (key_head * a.group + (first_row + min(row, rows - 1)) % a.group)

  const int row = thread() / kRowLanes, line = thread() / kKeyLanes;
  const int part = int(gl_SubgroupID) % kParts, own_rows = int(gl_SubgroupID) / kParts * kM;
  const bool has_rows = own_rows < rows;
  query_factor = hold_queries(query_at(TOKEN_OF(row), HEAD_OF(row)), part, own_rows) * (a.scale * kLog2E);

  const Keys keys = keys_of(paging(), TOKEN_OF(rows), span), of_row = keys_of(paging(), TOKEN_OF(row), span);
  const uvec2 share = share_of(first_seen(keys_of(paging(), token, span)), keys.count, split, kKeys);
  const uvec2 seen = row < rows ? uvec2(first_seen(of_row), of_row.count) : uvec2(0);
  Sums sums[kOwnStrips];
  [[unroll]] for (int j = 0; j < kOwnStrips; ++j)
    sums[j] = Sums(0);
  // A wide tile is fetched while the one before is multiplied, and its slots a tile earlier still.
#define SLOT_AT(position) slot_before(paging(), keys, (position) + line, share.y)
  int slot = SLOT_AT(share.x), next_slot = SLOT_AT(share.x + kKeys);
  if (kKind == kWide) fetch_slot(token, key_head, slot);
  [[dont_unroll]] for (uint position = share.x; position < share.y; position += kKeys) {
    if (kKind != kWide) fetch_slot(token, key_head, slot);
    const int of_key = stage(0, kWidth, 0, kKeyPitch);
    const int of_value = kLatent ? of_key : stage(kHeld, kValues, kValuesAt, kValuePitch);
    if (thread() % kKeyLanes == 0)
      of_keys[line].xyz = vec3(unit_of(of_value == kSpoilt ? kSpoilt : of_key),
                               slot >= 0 ? float(of_value) : -kInfinity, power_of_two(of_value + 14));
    barrier();
    slot = next_slot, next_slot = SLOT_AT(position + 2 * kKeys);
    if (kKind == kWide) fetch_slot(token, key_head, slot);
    if (has_rows) multiply_keys(part, own_rows);
    barrier();
    weigh(position, seen);
    barrier();
    // No branch spares this, as NVIDIA's compiler would copy all sums around it.
    Sums shrinks;
    coopMatLoad(shrinks, row_factors, own_rows, 0, kByColumns);
    [[unroll]] for (int j = 0; j < kOwnStrips; ++j)
      sums[j] = sums[j] * shrinks;
    [[dont_unroll]] for (int key = 0; key < kKeys; key += kK) {
      Left weights[kTerms];
      [[unroll]] for (int term = 0; term < kTerms; ++term)
        coopMatLoad(weights[term], scores, own_rows * kScorePitch + (term * kKeys + key) / 2, kScorePitch, kByRows);
      [[unroll]] for (int j = 0; j < kOwnStrips; ++j) {
        Right values;
        coopMatLoad(values, staged, kValuesAt + key * kValuePitch + min(part + j * kParts, kStrips - 1) * kN / 8,
                    kValuePitch, kByRows);
        [[unroll]] for (int term = 0; term < kTerms; ++term)
          sums[j] = coopMatMulAdd(weights[term], values, sums[j]);
      }
    }
    barrier();
  }

  mass = sum_across(mass, kRowLanes);
  if (thread() % kRowLanes == 0 && row < rows)
    row_factors[row] =
        finish_row(split, TOKEN_OF(row), HEAD_OF(row), largest / kLog2E, mass, sink_of(split, HEAD_OF(row)), true);
  barrier();
  const int patch_at = int(gl_SubgroupID) * kM * kScorePitch, lanes = kSubgroup / kM,
            own = int(gl_SubgroupInvocationID) / lanes;
  const Address to = result_at(split, TOKEN_OF(own_rows + own), HEAD_OF(own_rows + own));
  [[dont_unroll]] for (int j = 0; j < kOwnStrips; ++j) {
    subgroup_barrier();
    FERRY_REPEAT_18(s, kOwnStrips, if (s == j) coopMatStore(sums[s], scores, patch_at, kScorePitch, kByRows))
    subgroup_barrier();
    const int first = (part + j * kParts) * kN;
    for (int i = lane() % lanes * 8; i < min(kN, kValues - first) && own_rows + own < rows; i += 8 * lanes) {
      mat2x4 raw;
      [[unroll]] for (int e = 0; e < 8; ++e)
        raw[e / 4][e % 4] = uintBitsToFloat(scores[patch_at + own * kScorePitch + i + e]);
      precise mat2x4 results = raw * power_of_two(-28) * row_factors[own_rows + own];
      write_eight(Rows(to, 0, result_type(), int(to % 16 == 0)), 0, first + i, kValues, results);
    }
  }
}
