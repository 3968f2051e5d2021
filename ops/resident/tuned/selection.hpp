// Top-k of one segment, as the operator's Selector finds it. That one's unrolled code would take twice as long from a
// cold instruction cache, so this one keeps its keys in shared memory, and loops.
#pragma once

#include "ops/indexer/tuned/selector.hpp"
#include "ops/resident/tuned/items.hpp"

namespace ferry::resident {

/// Its rows are f32 in whole Quads. All levels have the paging, whose pages have a power of two of slots.
class Selector {
 public:
  using Select = tuned::selection::Select;
  static constexpr int kBins = tuned::selection::kBins, kMostWinners = tuned::selection::kMostWinners;

  struct Shared {
    Quad keys[kSegment / 4 / kThreads][kThreads];  // a thread's own, which are neighbours in the row
    alignas(16) Word tallies[kBins];
    std::uint16_t winners[kMostWinners];
    int wave_sums[kWaves];
    int digit, needed, tally;
  };

  template <class Place>
  static FERRY_DEVICE void run(const Select& p, Word item, Place& place) {
    const Word row = item / Word(p.segments), seen = place.glance();
    const int part = int(item - row * p.segments), begin = part * kSegment;
    const Keys keys = p.paging.keys(row);
    const int count = lesser(tuned::selection::length_at_level(p, Word(keys.count)) - begin, kSegment);
#pragma unroll
    for (int i = 0; i < kOwnBins; ++i) own_bins()[i] = 0;
    place.settle(seen);
    if (place.stopped) return;
    const Select& again = place.again(p);
    if (count > again.k) {
      const Selector own{static_cast<const float*>(again.scores) + row * again.stride + begin, count};
      own.list_winners(own.find_cut(again.k));
    }
    write(place.again(p), keys, row, part, count);
  }

 private:
  using Cut = tuned::selection::Cut;
  static constexpr int kOwnBins = kBins / kThreads, kMostQuads = kSegment / 4 / kThreads;

  static FERRY_DEVICE Shared& shared() { return dynamic_shared<Shared>(); }
  // The first thread has the highest.
  static FERRY_DEVICE Word* own_bins() { return shared().tallies + kBins - kOwnBins * (threadIdx.x + 1); }

  // Past the end, keys are 0.
  FERRY_DEVICE Selector(const float* scores, int count) : quads_((count - 1) / (4 * kThreads) + 1) {
    const int first = int(threadIdx.x) * quads_, last = (count - 1) / 4;
    Quad held[kMostQuads];
#pragma unroll
    for (int i = 0; i < kMostQuads; ++i) held[i] = load_quad(scores + 4 * lesser(first + lesser(i, quads_ - 1), last));
#pragma unroll
    for (int i = 0; i < kMostQuads; ++i) shared().keys[i][threadIdx.x] = load_quad(held + i);
    for_each_key([&](Word& key, int at) { key = at < count ? tuned::selection::key_of(float_of(key)) : 0; }, true);
  }

  // With its place in the segment.
  template <class Visit>
  FERRY_DEVICE void for_each_key(Visit visit, bool changes = false) const {
#pragma unroll 1
    for (int i = 0; i < quads_; ++i) {
      Quad quad = load_quad(&shared().keys[i][threadIdx.x]);
#pragma unroll
      for (int j = 0; j < 4; ++j) visit(quad.word[j], 4 * (int(threadIdx.x) * quads_ + i) + j);
      if (changes) shared().keys[i][threadIdx.x] = quad;
    }
  }

  FERRY_DEVICE Cut find_cut(int k) const {
    Cut cut{0, k};
#pragma unroll 1
    for (int pass = 0;; ++pass) {
      const int shift = tuned::selection::shift_of(pass);
      const Word digits = shift > 0 ? kBins : kBins / 2;
      for_each_key([&](Word key, int) {
        if (const Word digit = (key - cut.key) >> shift; digit < digits) shared_add(shared().tallies[digit], 1);
      });
      barrier();
      int own[kOwnBins], sum = 0;
#pragma unroll
      for (int i = 0; i < kOwnBins; ++i) sum += own[i] = int(own_bins()[i]), own_bins()[i] = 0;
      int needed = cut.ties - scan(sum, shared().wave_sums).before;
      if (needed > 0 && needed <= sum) {
        int bin = kOwnBins - 1, tally = own[bin];
#pragma unroll
        for (int i = kOwnBins - 2; i >= 0; --i)
          if (needed > tally) needed -= tally, bin = i, tally = own[i];
        shared().digit = int(own_bins() - shared().tallies) + bin, shared().needed = needed, shared().tally = tally;
      }
      barrier();
      cut = {cut.key + (Word(uniform(shared().digit)) << shift), uniform(shared().needed)};
      if (shift == 0 || cut.ties == uniform(shared().tally)) return cut;
    }
  }

  // Those above the cut count in the upper half of a sum, and those on it in the lower.
  FERRY_DEVICE void list_winners(const Cut& cut) const {
    int own = 0;
    for_each_key([&](Word key, int) { own += key > cut.key ? 1 << 16 : key == cut.key; });
    const int before = scan(own, shared().wave_sums).before;
    int ties = greater(cut.ties - (before & 0xFFFF), 0), place = (before >> 16) + cut.ties - ties;
    for_each_key([&](Word key, int at) {
      const bool wins = key > cut.key || (key == cut.key && ties > 0);
      if (wins) shared().winners[place] = std::uint16_t(at);
      place += wins, ties -= key == cut.key;
    });
    barrier();
  }

  static FERRY_DEVICE void write(const Select& p, const Keys& keys, Word row, int part, int count) {
    constexpr int kInFlight = 4;
    const Index start = row * p.stride + part * kSegment, out = row * p.out_stride + part * p.k;
    const int kept = lesser(count, p.k), shift = count_bits(keys.page_size - 1);
#pragma unroll 1
    for (int first = int(threadIdx.x); first < p.k; first += kInFlight * kThreads) {
      int positions[kInFlight] = {};
      Word found[kInFlight] = {};  // a score, or at the last level a page
#pragma unroll
      for (int i = 0; i < kInFlight && kept > 0; ++i) {
        const int j = lesser(first + i * kThreads, kept - 1), place = count > kept ? shared().winners[j] : j;
        positions[i] = p.origins ? p.origins[start + place] : part * kSegment + place;
        if (p.winners) found[i] = static_cast<const Word*>(p.scores)[start + place];
      }
#pragma unroll
      for (int i = 0; i < kInFlight && kept > 0 && !p.winners; ++i) found[i] = keys.entries[positions[i] >> shift];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int j = first + i * kThreads;
        const int slot =
            found[i] < Word(keys.pages) ? int(found[i] << shift) + (positions[i] & (keys.page_size - 1)) : -1;
        if (j < p.k) p.positions[out + j] = j >= kept ? -1 : p.winners ? positions[i] : slot;
        if (j < p.k && p.winners) p.winners[out + j] = float_of(found[i]);
      }
    }
  }

  int quads_;  // of each thread
};

}  // namespace ferry::resident
