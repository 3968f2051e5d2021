// Flash attention in bf16 on cooperative matrices. A workgroup has kRows rows, which are the heads of a sequence's
// tokens that share their keys, and a split of those. kParts subgroups share each kM rows: they divide the width of the
// queries, which they hold, and the columns of the sums.
//
// Each query, key and value is brought into f16's range by a power of two of its own. A value's goes into its weight,
// so the running maximum is of the score and that exponent together, and no weight is above 1.
#version 460
#include "offload/vulkan/shader.glsl"

#include "offload/vulkan/matrices.glsl"
#include "ops/attention/vulkan/attention.glsl"

layout(constant_id = 8) const int kParts = 1;
layout(constant_id = 9) const int kKeys = 32;   // of a tile
layout(constant_id = 10) const int kTerms = 1;  // of f16 that make a weight

const int kRows = 8 * kM / kParts, kRowLanes = kThreads / kRows, kKeyLanes = kThreads / kKeys;
const int kSlices = (kWidth + kK - 1) / kK, kOwnSlices = (kSlices + kParts - 1) / kParts;
const int kStrips = (kValues + kN - 1) / kN, kOwnStrips = (kStrips + kParts - 1) / kParts;
const int kKeyPitch = (kWidth + 15) / 16 * 2 + 1, kValuePitch = kLatent ? kKeyPitch : (kValues + 15) / 16 * 2 + 1;
const int kValuesAt = kLatent ? 0 : kKeys * kKeyPitch, kScorePitch = kKeys + 4;
const int kHeld = ((kKeyPitch > kValuePitch ? kKeyPitch : kValuePitch) + kKeyLanes - 2) / kKeyLanes;
const int kPairs = (kKeys / 2 + kRowLanes - 1) / kRowLanes;
const int kAbsent = -1000, kSpoilt = 1000;  // in place of exponents
const float kLog2E = 1.44269504;

shared uvec4 staged[kValuesAt + kKeys * kValuePitch];
shared uint scores[kParts * kRows * kScorePitch];  // f32 for each part. The weights' terms then replace the first part
shared float row_factors[kRows];
shared int key_exponents[kKeys], value_exponents[kKeys];

uvec4 bf16_entries(int kind, Key key, int column) {
  if (kind == kWide) return U32x4(key.values + 2 * column).at;
  const mat2x4 entries = entries_of(kind, kBf16, true, key, column, kWidth);
  return uvec4(to_bf16(entries[0]), to_bf16(entries[1]));
}

// kKeyLanes threads stage a row, with its largest entry from 2^14 up, and give that entry's exponent. A row that is not
// finite becomes zeros, since it may be hidden from some queries. 2^100 counts as infinite.
int stage_row(int kind, Key key, bool is_there, int width, int first, int pitch) {
  const int lane = thread() % kKeyLanes;
  uvec4 held[kHeld], peaks = uvec4(0);
  [[unroll]] for (int i = 0; i < kHeld; ++i)
    held[i] = uvec4(0);
  if (is_there) {
    [[unroll]] for (int i = 0; i < kHeld; ++i) {
      if (8 * i * kKeyLanes < width) held[i] = bf16_entries(kind, key, min(8 * (lane + i * kKeyLanes), width - 8));
      peaks = max(peaks, max(held[i] << 17, held[i] << 1));
    }
  }
  uint peak = max(max(peaks.x, peaks.y), max(peaks.z, peaks.w));
  [[unroll]] for (int step = 1; step < kKeyLanes; step *= 2)
    peak = max(peak, subgroupShuffleXor(peak, step));
  const int exponent = max(int(peak >> 24) - 127, -60);
  [[unroll]] for (int i = 0; i < kHeld; ++i) {
    const int piece = lane + i * kKeyLanes;
    const uvec4 halves = to_halves(mat2x4(from_bf16(held[i].xy), from_bf16(held[i].zw)) * power_of_two(14 - exponent));
    if (piece < pitch - 1)
      staged[first + thread() / kKeyLanes * pitch + piece] = exponent < 100 && 8 * piece < width ? halves : uvec4(0);
  }
  return !is_there ? kAbsent : exponent < 100 ? exponent : kSpoilt;
}
float unit_of(int exponent) { return exponent == kSpoilt ? kNan : power_of_two(max(exponent, -60) - 14); }

float across_row(float value, bool takes_max) {
  [[unroll]] for (int step = 1; step < kRowLanes; step *= 2) {
    const float other = subgroupShuffleXor(value, step);
    value = takes_max ? max(value, other) : value + other;
  }
  return value;
}

// Of this thread's row. The first is in bits, and the mass is this thread's part.
float query_factor = 0, largest = -kInfinity, mass = 0;

void weigh(uint position, uvec2 seen) {
  const int row = thread() / kRowLanes;
  vec2 own[kPairs];
  float peak = largest;
  [[unroll]] for (int i = 0; i < 2 * kPairs; ++i) {
    const int wanted = 2 * (thread() % kRowLanes + i / 2 * kRowLanes) + i % 2, key = min(wanted, kKeys - 1);
    float score = 0;
    [[unroll]] for (int part = 0; part < kParts; ++part)
      score += uintBitsToFloat(scores[(part * kRows + row) * kScorePitch + key]);
    const bool counts =
        wanted == key && position + key >= seen.x && position + key < seen.y && key_exponents[key] != kAbsent;
    own[i / 2][i % 2] = score = counts ? score * unit_of(key_exponents[key]) * query_factor : -kInfinity;
    if (score + value_exponents[key] > peak) peak = score + value_exponents[key];
  }
  peak = across_row(peak, true);
  const float base = peak == -kInfinity ? 0 : peak, shrink = exp2(largest - base);
  largest = peak, mass *= shrink;
  if (thread() % kRowLanes == 0) row_factors[row] = shrink;
  subgroup_barrier();
  [[unroll]] for (int i = 0; i < kPairs; ++i) {
    const int pair = thread() % kRowLanes + i * kRowLanes;
    if (pair >= kKeys / 2) break;
    const vec2 terms = exp2(own[i] - base);
    const vec2 weights =
        terms * vec2(power_of_two(value_exponents[2 * pair] + 14), power_of_two(value_exponents[2 * pair + 1] + 14));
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
  const int split = int((rest /= a.key_heads) % a.splits), token = a.tokens - 1 - int(rest / a.splits);
  const Span span = span_of(a.paging, token);
  const Index before = token < span.end ? (token - max(span.begin, 0l)) * a.group : 0l;
  const int first_row = int(-before & kRows - 1) + block * kRows;
  if (first_row >= a.group) return;
  const int rows = int(min((clamp(span.end, token + 1l, Index(a.tokens)) - token) * a.group - first_row, Index(kRows)));
#define TOKEN_OF(row) (token + (first_row + min(row, rows - 1)) / a.group)
#define HEAD_OF(row) (key_head * a.group + (first_row + min(row, rows - 1)) % a.group)

  const int row = thread() / kRowLanes, line = thread() / kKeyLanes;
  const int part = int(gl_SubgroupID) % kParts, own_rows = int(gl_SubgroupID) / kParts * kM;
  const bool has_rows = own_rows < rows;
  Left queries[kOwnSlices];
  [[dont_unroll]] for (int first = 0; first < rows; first += kKeys) {
    const int exponent =
        stage_row(kWide, Key(query_at(TOKEN_OF(first + line), HEAD_OF(first + line)), 0), true, kWidth, 0, kKeyPitch);
    if (thread() % kKeyLanes == 0) key_exponents[line] = exponent;
    barrier();
    if (row >= first && row < first + kKeys) query_factor = unit_of(key_exponents[row - first]) * (a.scale * kLog2E);
    if (own_rows >= first && own_rows < first + kKeys) {
      [[unroll]] for (int i = 0; i < kOwnSlices; ++i)
        coopMatLoad(queries[i], staged, (own_rows - first) * kKeyPitch + min(part + i * kParts, kSlices - 1) * kK / 8,
                    kKeyPitch, kByRows);
    }
    barrier();
  }

  const Keys keys = keys_of(a.paging, TOKEN_OF(rows), span), of_row = keys_of(a.paging, TOKEN_OF(row), span);
  const uvec2 share = share_of(first_seen(keys_of(a.paging, token, span)), keys.count, split, kKeys);
  const uvec2 seen = row < rows ? uvec2(first_seen(of_row), of_row.count) : uvec2(0);
  Sums sums[kOwnStrips];
  [[unroll]] for (int j = 0; j < kOwnStrips; ++j)
    sums[j] = Sums(0);
  [[dont_unroll]] for (uint position = share.x; position < share.y; position += kKeys) {
    const int slot = position + line < share.y ? slot_of(a.paging, keys, int(position + line)) : -1;
    const int of_key = stage_row(kKind, key_at(token, key_head, slot), slot >= 0, kWidth, 0, kKeyPitch);
    const int of_value =
        kLatent ? of_key
                : stage_row(kWide, value_at(token, key_head, slot), slot >= 0, kValues, kValuesAt, kValuePitch);
    if (thread() % kKeyLanes == 0)
      key_exponents[line] = of_value == kSpoilt ? kSpoilt : of_key, value_exponents[line] = clamp(of_value, -60, 99);
    barrier();
    for (int key = 0; has_rows && key < kKeys; key += kN) {
      Sums dots = Sums(0);
      [[unroll]] for (int i = 0; i < kOwnSlices; ++i) {
        if ((i + 1) * kParts > kSlices && part + i * kParts >= kSlices) break;
        Right entries;
        coopMatLoad(entries, staged, key * kKeyPitch + (part + i * kParts) * kK / 8, kKeyPitch, kByColumns);
        dots = coopMatMulAdd(queries[i], entries, dots);
      }
      coopMatStore(dots, scores, (part * kRows + own_rows) * kScorePitch + key, kScorePitch, kByRows);
    }
    barrier();
    weigh(position, seen);
    barrier();
    if (has_rows) {
      Sums shrinks;
      coopMatLoad(shrinks, row_factors, own_rows, 0, kByColumns);
      [[unroll]] for (int j = 0; j < kOwnStrips; ++j)
        sums[j] = sums[j] * shrinks;
      for (int key = 0; key < kKeys; key += kK) {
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
    }
    barrier();
  }

  mass = across_row(mass, false);
  if (thread() % kRowLanes == 0 && row < rows)
    row_factors[row] = finish_row(split, TOKEN_OF(row), HEAD_OF(row), largest / kLog2E, mass);
  barrier();
  const int patch_at = int(gl_SubgroupID) * kM * kScorePitch, lanes = kSubgroup / kM,
            own = int(gl_SubgroupInvocationID) / lanes;
  const Address to = result_at(split, TOKEN_OF(own_rows + own), HEAD_OF(own_rows + own));
  [[unroll]] for (int j = 0; j < kOwnStrips; ++j) {
    subgroup_barrier();
    coopMatStore(sums[j], scores, patch_at, kScorePitch, kByRows);
    subgroup_barrier();
    const int first = (part + j * kParts) * kN;
    [[dont_unroll]] for (int i = int(gl_SubgroupInvocationID) % lanes;
                         i < min(kN, kValues - first) && own_rows + own < rows; i += lanes) {
      precise float result =
          uintBitsToFloat(scores[patch_at + own * kScorePitch + i]) * power_of_two(-28) * row_factors[own_rows + own];
      write_activation(result_type(), to + (first + i) * size_of(result_type()), result);
    }
  }
}
