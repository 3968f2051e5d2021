// The body of tuned top-k. A workgroup holds a segment of a row in its registers, and finds the cut by a radix search
// of three digits. Nothing is kept in a buffer that could overflow, and no pass goes back to memory.
#pragma once

#include "offload/arch/scan.hpp"
#include "ops/indexer/tuned/levels.hpp"

namespace ferry::tuned::selection {

using namespace tile;

constexpr int kDigits = 3, kBins = 2048;
constexpr int shift_of(int pass) { return greater(21 - 11 * pass, 0); }

// As `order_key`, in fewer instructions.
FERRY_DEVICE Word key_of(float score) {
  const Word bits = bits_of(fmaxf(score, -kInfinity) + 0.0f);
  return bits ^ (Word(std::int32_t(bits) >> 31) | 0x80000000);
}

struct Cut {
  Word key;
  int ties;  // how many of the scores that equal it are needed
};

/// Of a row that has this length at the first level.
FERRY_DEVICE int length_at_level(const Select& p, Word length) {
#pragma unroll 1
  for (int level = 0; level < p.level; ++level)
    length = length / p.segment * p.k + lesser<Word>(length % p.segment, p.k);
  return uniform(int(length));
}

template <int kThreads>
struct Selector {
  static constexpr int kRounds = kKeysAThread / 4, kRoundKeys = 4 * kThreads, kOwnBins = kBins / kThreads;

  struct alignas(16) Shared {
    Word tallies[kDigits][kBins];
    Dual marks[kThreads];  // a byte for four scores: which lie above the cut, and which on it
    std::uint16_t winners[kMostWinners];
    int wave_sums[kThreads / kWaveWidth];
    Word digit, needed, tally;

    FERRY_DEVICE void clear() {
#pragma unroll
      for (int i = 0; i < kDigits * kBins; i += kThreads) tallies[i / kBins][i % kBins + threadIdx.x] = 0;
      barrier();
    }

    /// After a barrier: takes the digit that was found into the cut. True if all from that key up are needed.
    FERRY_DEVICE bool extend(Cut& cut, int pass) const {
      cut = {cut.key + (Word(uniform(int(digit))) << shift_of(pass)), uniform(int(needed))};
      return cut.ties == uniform(int(tally));
    }
  };

  /// In each round a thread has four neighbours. Past the end, keys are 0.
  class Segment {
   public:
    FERRY_DEVICE Segment(const Select& p, Index start, int count) : count_(count) {
      if (p.in_quads) {
        const Quad* quads = reinterpret_cast<const Quad*>(static_cast<const float*>(p.scores) + start);
#pragma unroll
        for (int r = 0; r < kRounds; ++r)
          if (first(r) < count) keys_[r] = quads[first(r) / 4];
      } else if (p.type == Type::f32) {
        load_singly(static_cast<const Word*>(p.scores) + start);
      } else {
        load_singly(static_cast<const std::uint16_t*>(p.scores) + start);
      }
      for_each_round([&](int r) {
#pragma unroll
        for (int i = 0; i < 4; ++i) keys_[r].word[i] = i < count - first(r) ? key_of(float_of(keys_[r].word[i])) : 0;
      });
    }

    /// Counts the keys from `base` up by this pass's digit.
    FERRY_DEVICE void tally(Shared& shared, Word base, int pass) const {
      const int shift = shift_of(pass);
      const Word digits = shift > 0 ? kBins : kBins / 2;
      for_each_round([&](int r) {
#pragma unroll
        for (const Word key : keys_[r].word)
          if (const Word digit = (key - base) >> shift; digit < digits) shared_add(shared.tallies[pass][digit], 1);
      });
      barrier();
    }

    FERRY_DEVICE void mark(Shared& shared, Word cut) const {
      for_each_round([&](int r) {
        Word byte = 0;
#pragma unroll
        for (int i = 0; i < 4; ++i) byte |= (keys_[r].word[i] > cut ? 1 : keys_[r].word[i] == cut ? 16 : 0) << i;
        reinterpret_cast<std::uint8_t*>(shared.marks)[first(r) / 4] = std::uint8_t(byte);
      });
      barrier();
    }

   private:
    static FERRY_DEVICE int first(int round) { return round * kRoundKeys + 4 * int(threadIdx.x); }

    template <class Visit>
    FERRY_DEVICE void for_each_round(Visit visit) const {
#pragma unroll
      for (int r = 0; r < kRounds; ++r)
        if (r * kRoundKeys < count_) visit(r);
    }

    template <class Bits>
    FERRY_DEVICE void load_singly(const Bits* row) {
      for_each_round([&](int r) {
#pragma unroll
        for (int i = 0; i < 4; ++i)
          keys_[r].word[i] = Word{row[Word(lesser(first(r) + i, count_ - 1))]} << (32 - 8 * sizeof(Bits));
      });
    }

    int count_;
    Quad keys_[kRounds] = {};
  };

  static FERRY_DEVICE Cut find_cut(const Segment& segment, Shared& shared, int k) {
    Cut cut{0, k};
#pragma unroll
    for (int pass = 0; pass < kDigits; ++pass) {
      segment.tally(shared, cut.key, pass);
      const int top = kBins - 1 - kOwnBins * int(threadIdx.x);
      int own[kOwnBins], sum = 0;
#pragma unroll
      for (int i = 0; i < kOwnBins; ++i) sum += own[i] = int(shared.tallies[pass][top - i]);
      int needed = cut.ties - scan(sum, shared.wave_sums).before;
#pragma unroll
      for (int i = 0; i < kOwnBins; needed -= own[i++])
        if (needed > 0 && needed <= own[i]) shared.digit = top - i, shared.needed = needed, shared.tally = own[i];
      barrier();
      if (shared.extend(cut, pass)) break;
    }
    return cut;
  }

  /// Those of a thread's 32 neighbours.
  class Marks {
   public:
    FERRY_DEVICE Marks(Shared& shared, int count) {
      const Dual marks = first() < count ? shared.marks[threadIdx.x] : Dual{};
      above_ = nibbles_of(marks.word[0]) | nibbles_of(marks.word[1]) << 16;
      tied_ = nibbles_of(marks.word[0] >> 4) | nibbles_of(marks.word[1] >> 4) << 16;
      counts_ = scan(count_bits(above_) << 16 | count_bits(tied_), shared.wave_sums);
    }

    // In the whole segment.
    FERRY_DEVICE int above() const { return counts_.total >> 16; }
    FERRY_DEVICE int tied() const { return counts_.total & 0xFFFF; }

    FERRY_DEVICE void list_winners(Shared& shared, int ties) const {
      int ties_left = greater(ties - (counts_.before & 0xFFFF), 0), place = (counts_.before >> 16) + ties - ties_left;
#pragma unroll 1
      for (Word rest = above_ | (ties_left > 0 ? tied_ : 0); rest != 0; rest &= rest - 1) {
        const Word bit = rest & -rest;
        if (above_ & bit || ties_left-- > 0) shared.winners[place++] = std::uint16_t(first() + count_bits(bit - 1));
      }
      barrier();
    }

   private:
    static FERRY_DEVICE int first() { return kKeysAThread * int(threadIdx.x); }
    // The low halves of four bytes, side by side.
    static FERRY_DEVICE Word nibbles_of(Word bytes) {
      bytes &= 0x0F0F0F0F;
      bytes = (bytes | bytes >> 4) & 0x00FF00FF;
      return (bytes | bytes >> 8) & 0xFFFF;
    }

    Word above_, tied_;
    Scan counts_;
  };

  static FERRY_DEVICE int length_of(const Select& p, Index row) {
    return length_at_level(p, p.lengths ? Word(clamp_index(p.lengths[row], 0, p.columns)) : p.columns);
  }

  /// What a workgroup writes: `count` positions from `begin` on, which are `listed` or else the first, and then -1.
  struct Output {
    Index row, at;
    int begin, count, room;
    bool listed;
  };

  static FERRY_DEVICE void write(const Select& p, const Shared& shared, const Keys& keys, const Output& out) {
    constexpr int kEach = kMostWinners / kThreads;
    const Index start = out.row * p.stride + out.begin;
    int positions[kEach];
    float scores[kEach] = {};
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int j = i * kThreads + int(threadIdx.x);
      positions[i] = -1;
      if (j >= out.count) continue;
      const int place = out.listed ? shared.winners[j] : j;
      positions[i] = p.origins ? p.origins[start + place] : out.begin + place;
      if (p.winners) scores[i] = read_activation(p.type, p.scores, start + place);
    }
#pragma unroll
    for (int& position : positions)
      if (keys.entries && position >= 0) position = keys.slot(position);
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const Index j = i * kThreads + threadIdx.x, at = out.row * p.out_stride + out.at + j;
      if (j < out.room) p.positions[at] = positions[i];
      if (j < out.room && p.winners) p.winners[at] = scores[i];
    }
  }

  /// One segment of a level.
  template <class Place>
  static FERRY_DEVICE void run(const Select& p, Word item, Place place) {
    auto& shared = dynamic_shared<Shared>();
    shared.clear();
    const Index row = item / Word(p.segments);
    const int part = int(item % Word(p.segments)), begin = part * p.segment;
    place.ready();
    const int count = lesser(length_of(p, row) - begin, p.segment);
    const Keys keys = p.paging.table ? p.paging.keys(row) : Keys{};
    if (count > p.k) {
      const Segment segment{p, row * p.stride + begin, count};
      const Cut cut = find_cut(segment, shared, p.k);
      segment.mark(shared, cut.key);
      Marks{shared, count}.list_winners(shared, cut.ties);
    }
    const Select& out = place.again(p);
    write(out, shared, keys, {row, part * out.k, begin, lesser(count, out.k), out.k, count > out.k});
  }
};

}  // namespace ferry::tuned::selection
