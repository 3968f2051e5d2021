// The body that merges results over disjoint sets of keys: the pieces of tuned MLA, or a caller's parts.
//
// A wave reads whole lines of a row from several parts, with all of those loads in flight together. Where there are
// more parts, several waves share a row and meet in shared memory.
#pragma once

#include "ops/attention/tuned/schedule.hpp"

namespace ferry::tuned::attention {

constexpr int kMergeWaves = 8, kMergeLoads = 8;

// A lane's kQuads runs of 8 columns, a wave's width of runs apart.
template <int kQuads>
struct Mixture {
  // What was summed so far is scaled to the larger of the two.
  FERRY_DEVICE void raise(float peak) {
    const float shrink = peak > largest ? quick_exp2((largest - peak) * kLog2e) : 1;
    largest = greater(largest, peak), mass *= shrink;
#pragma unroll
    for (float& sum : sums) sum *= shrink;
  }
  FERRY_DEVICE float weight(float lse) const { return quick_exp2((lse - largest) * kLog2e); }

  float largest = -kInfinity, mass = 0, sums[8 * kQuads] = {};
};

struct Meeting {
  Four sums[kMergeWaves][2][kWaveWidth];
  float largest[kMergeWaves], mass[kMergeWaves];
};

template <int kQuads>
class Row {
 public:
  static constexpr int kBatch = kMergeLoads / kQuads, kColumns = 8 * kWaveWidth * kQuads;

  FERRY_DEVICE Row(const Merge& p, const Split& split, Word item) : p_(p), split_(split) {
    const Word slices = (p.rank - 1) / kColumns + 1;
    row_ = int(slices <= 2 ? item >> (slices - 1) : item / slices),
    column_ = int(item - row_ * slices) * kColumns + 8 * lane();
  }
  FERRY_DEVICE bool exists() const { return row_ < split_.rows; }

  // Lane i weighs part i of the batch.
  FERRY_DEVICE void add_parts(int first) {
    const Index step = p_.splits ? 2 * p_.part_rows : p_.part_rows, quad_step = step * (p_.rank / 8);
    const Index start = (split_.worker + first) * step + (p_.splits ? row_ : result());
    const Index detour = p_.splits && first == 0 ? p_.part_rows : 0;  // to the slot of piece 0
    const int last = split_.pieces - 1 - first, own = lesser(lane() % kBatch, last);
    float lse = p_.part_lse[start + (own == 0 ? detour : own * step)];
    const Quad* from[kQuads];
    Quad values[kBatch][kQuads];
#pragma unroll
    for (int j = 0; j < kQuads; ++j) {
      from[j] = reinterpret_cast<const Quad*>(p_.parts + start * p_.rank + lesser(column(j), p_.rank - 8));
      values[0][j] = load_quad(from[j] + detour * (p_.rank / 8));
    }
#pragma unroll
    for (int i = 1; i < kBatch; ++i) {
#pragma unroll
      for (int j = 0; j < kQuads; ++j) from[j] += quad_step, values[i][j] = i <= last ? load_quad(from[j]) : Quad{};
    }
    if (lse == kInfinity || lane() % kBatch > last) lse = -kInfinity;
    float peak = lse;
#pragma unroll
    for (int mask = 1; mask < kBatch; mask *= 2) peak = fmaxf(peak, shuffle_xor(peak, mask));
    mixture_.raise(peak);
    const float own_weight = lse == -kInfinity ? 0 : mixture_.weight(lse);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float weight = shuffle(own_weight, i);
      mixture_.mass += weight;
#pragma unroll
      for (int w = 0; w < 4 * kQuads; ++w) {
        const Word pair = values[i][w / 4].word[w % 4],
                   kept = weight == 0 ? 0 : 0xFFFF0000;  // such a part may hold NaN
        mixture_.sums[2 * w] += weight * float_of(pair << 16 & kept);
        mixture_.sums[2 * w + 1] += weight * float_of(pair & kept);
      }
    }
  }

  // For all waves together. Of each `team` of them, the first gets the sums of all.
  FERRY_DEVICE void join(int team) {
    auto& meeting = dynamic_shared<Meeting>();
    const int wave = wave_index();
#pragma unroll
    for (int c = 0; c < 8; c += 4)
      meeting.sums[wave][c / 4][lane()] = {
          {mixture_.sums[c], mixture_.sums[c + 1], mixture_.sums[c + 2], mixture_.sums[c + 3]}};
    if (lane() == 0) meeting.largest[wave] = mixture_.largest, meeting.mass[wave] = mixture_.mass;
    barrier();
    if (wave % team == 0) {
      float peak = -kInfinity;
#pragma unroll
      for (int i = 1; i < kMergeWaves; ++i) peak = greater(peak, meeting.largest[wave + (i & (team - 1))]);
      mixture_.raise(peak);
#pragma unroll
      for (int i = 1; i < kMergeWaves; ++i) {
        const int other = wave + (i & (team - 1));
        const float mass = meeting.mass[other],
                    weight = i < team && mass != 0 ? mixture_.weight(meeting.largest[other]) : 0;
        mixture_.mass += weight * mass;
#pragma unroll
        for (int c = 0; c < 8; ++c) mixture_.sums[c] += weight * meeting.sums[other][c / 4][lane()].value[c % 4];
      }
    }
    barrier();
  }

  FERRY_DEVICE void write() const {
    const float inverse = mixture_.mass == 0 ? 0 : 1 / mixture_.mass;
#pragma unroll
    for (int j = 0; j < kQuads; ++j) {
      const auto pair = [&](int c) {
        return pack_bf16(mixture_.sums[8 * j + c] * inverse, mixture_.sums[8 * j + c + 1] * inverse);
      };
      if (column(j) < p_.rank)
        *reinterpret_cast<Quad*>(p_.results.out + result() * p_.rank +
                                 column(j)) = {{pair(0), pair(2), pair(4), pair(6)}};
    }
    if (p_.results.lse && column_ == 0) p_.results.lse[result()] = mixture_.largest + logf(mixture_.mass);
  }

 private:
  FERRY_DEVICE Index result() const { return Index{split_.token} * p_.heads + row_; }
  FERRY_DEVICE int column(int j) const { return column_ + j * 8 * kWaveWidth; }

  const Merge& p_;
  const Split& split_;
  int row_, column_;
  Mixture<kQuads> mixture_;
};

// By workgroup `block` of the `blocks` that share the job.
template <int kQuads>
FERRY_DEVICE void merge_rows(const Merge& p, const Split& split, int block, int blocks) {
  constexpr int kBatch = Row<kQuads>::kBatch;
  int shift = 0;
  while (kQuads == 1 && 1 << shift < kMergeWaves && kBatch << shift < split.pieces) ++shift;
  const int wave = agreed(wave_index()), team = 1 << shift, member = wave & (team - 1), at_once = kMergeWaves >> shift;
#pragma unroll 1
  for (Word first = block * at_once; Row<kQuads>{p, split, first}.exists(); first += blocks * at_once) {
    Row<kQuads> row{p, split, first + (wave >> shift)};
#pragma unroll 1
    for (int part = member * kBatch; row.exists() && part < split.pieces; part += team * kBatch) row.add_parts(part);
    if (team > 1) row.join(team);
    if (row.exists() && member == 0) row.write();
  }
}

}  // namespace ferry::tuned::attention
