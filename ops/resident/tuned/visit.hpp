// A workgroup's turn in a stage, and its waits. A feed's header comes before this one.
#pragma once

#include "ops/resident/tuned/bodies.hpp"

namespace ferry::resident {
namespace {  // NOLINT(misc-anonymous-namespace-in-header): each target has its own kernel

// Without scalar loads, every acquire would empty the cache of a stage, so it is copied.
constexpr bool kCopiesStages = !kTarget.scalar_loads;
constexpr int kStageQuads = sizeof(Stage) / sizeof(Quad);

constexpr int kWatcher = kWaves - 1;  // the wave that reads flags
constexpr Word kLooksAside = 64;      // the looks at tags, after which a wave asks whether another wait has run out

// What waves add to `Shared::trouble`.
constexpr Word kTimedOut = 1, kRanksTimedOut = 1 << 10, kFailedElsewhere = 1 << 20;

enum Among { kAll, kProducts };

/// A workgroup's part in a stage.
struct alignas(16) Duty {
  int index;           // of the stage; or their count, after the last
  Word first, stride;  // of its items
  Item item;           // the first, of a product
  Chunk chunk;
  int is_clear;  // whether its flags are known to have come
};

struct Shared {
  Scratch scratch;
  Stage stages[kCopiesStages ? 2 + Feed::kCopiers : 1];
  Duty duties[2];
  Word own[1 + Feed::kRunsAhead][kMostStages / 32];  // by `Among`, a bit for each stage that has an item for it
  Word worker, workers, trouble, goes_on[2];
  Feed::Shared feed;
};

FERRY_DEVICE Shared& shared() { return dynamic_shared<Shared>(); }
FERRY_DEVICE Word* flag_of(const ResidentCall& p, int stage) { return p.flags + stage * kFlagStride; }
FERRY_DEVICE Word era_of(const ResidentCall& p, Word epoch) { return (p.era + epoch) % kEras; }

/// Once any wait has run out, all others end too.
struct Visit : Within {
  FERRY_DEVICE const Stage& stage() const {
    return kCopiesStages ? shared().stages[copy] : unchanging(reread(call).stages[index]);
  }
  FERRY_DEVICE Word tag(int of_stage) const { return tag_of(era, of_stage); }
  FERRY_DEVICE Word tag() const { return tag(index); }

  FERRY_DEVICE void stamp(Word Stamps::* which) const {
    const ResidentCall& p = reread(call);
    if (p.stamps && threadIdx.x == kThreads / 2)
      p.stamps[index * p.workgroups + shared().worker].*which = nanoseconds() | 1;
  }

  /// A whole wave repeats `look()` until that is true in all lanes. False if it gives up, which `settle` then tells
  /// all. A wait for other ranks runs out before those that it holds up.
  template <class Look>
  FERRY_DEVICE bool until(Look look, bool for_ranks = false) const {
#pragma unroll 1
    for (Word polls = for_ranks ? reread(call).patience / 4 + 1 : reread(call).patience; ballot(!look());) {
      const bool spent = --polls == 0;
      if (spent || (polls % kLooksAside == 0 && has_failed()))
        return complain(!spent ? kFailedElsewhere : for_ranks ? kRanksTimedOut : kTimedOut), false;
    }
    return true;
  }

  /// Starts to read the flags, for `settle`.
  FERRY_DEVICE Word glance() const { return has_waited || wave_index() != kWatcher ? 0 : read_flag(own_need()); }

  /// A barrier. The first in a stage also waits for the flags.
  FERRY_DEVICE void settle(Word seen) {
    if (!has_waited && !stopped && wave_index() == kWatcher) await_flags(own_need(), seen);
    conclude();
    if (!has_waited) stamp(&Stamps::ready);
    has_waited = true;
  }

  /// For a whole wave, in which each lane has a need.
  FERRY_DEVICE void await_flags(const Need& need, Word seen) const {
#pragma unroll 1
    for (Word polls = reread(call).patience;; seen = read_flag(need)) {
      const bool failed = ballot(lane() == kMostNeeds && seen != 0);
      if (!failed && !ballot(std::int32_t(seen - epoch * need.items) < 0)) break;
      if (failed || --polls == 0) {
        complain(failed ? kFailedElsewhere : kTimedOut);
        break;
      }
    }
    acquire();
  }
  FERRY_DEVICE Word read_flag(const Need& need) const {
    const ResidentCall& p = reread(call);
    const bool watches = lane() == kMostNeeds;
    return watches || need.items > 0 ? flag_load(watches ? &p.control->failed : flag_of(p, need.stage)) : 0;
  }

  /// A barrier, after which all know whether a wave has given up.
  FERRY_DEVICE void conclude() {
    barrier();
    if (stopped) return;
    const Word trouble = uniform(int(shared().trouble));
    stopped = trouble != 0;
    if (!stopped || trouble >= kFailedElsewhere) return;
    finish_stores();
    barrier();
    if (threadIdx.x != 0) return;
    release();
    flag_store(&reread(call).control->failed, index + 1 + (trouble >= kRanksTimedOut ? Control::kForRanks : 0));
  }

  /// Between a `settle` and a wait: all have seen its outcome before any gives up anew.
  static FERRY_DEVICE void go_on() { barrier(); }

  /// For a whole wave: waits for fours of its first input, each of which is `wanted(i)`.
  template <int kCount, class Which>
  FERRY_DEVICE void take(Dual (&fours)[kCount], Which wanted) const {
    const Mirrored input = stage().inputs[0];
    await_fours(fours, [&](int i) { return Awaited{input.words + wanted(i).offset, tag(input.stage)}; }, *this);
  }
  FERRY_DEVICE void mirror(int offset, const Dual& four) const {
    if (Word* words = stage().mirror) store_four(words + offset, four, tag());
  }

  const ResidentCall& call;
  Word epoch = 0, era = 0;
  int index = 0, copy = 0;
  Word has_waited : 1 = 0, stopped : 1 = 0;  // as bools, each would be several masks of a wave on AMD's GPUs

 private:
  FERRY_DEVICE Need own_need() const { return lane() < kMostNeeds ? stage().needs[lane()] : Need{}; }
  FERRY_DEVICE bool has_failed() const {
    const bool failed = ballot(flag_load(&reread(call).control->failed) != 0);
    return acquire(), failed;
  }
  static FERRY_DEVICE void complain(Word trouble) {
    if (lane() == 0) shared_add(shared().trouble, trouble);
  }
};

}  // namespace
}  // namespace ferry::resident
