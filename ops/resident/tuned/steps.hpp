// The resident kernel: who takes part, the way through the stages, and the waits. A feed's header comes before this
// one.
#pragma once

#include "offload/arch/flags.hpp"
#include "offload/hip/pass.hpp"
#include "ops/resident/tuned/bodies.hpp"

namespace ferry::resident {
namespace {  // NOLINT(misc-anonymous-namespace-in-header): each target has its own kernel

constexpr int kAllThreads = kThreads + Feed::kCopyingThreads;
constexpr Word kRollCall = 64;           // looks for workgroups that have not yet started
constexpr Word kPublisher = kWaveWidth;  // not of the wave that polls
enum Verdict : Word { kTimedOut, kGoOn, kStop };

// Without scalar loads, every acquire would empty the cache of a stage, so it is copied.
constexpr bool kCopiesStages = !kTarget.scalar_loads;
constexpr int kStageQuads = sizeof(Stage) / sizeof(Quad);

struct Shared {
  Scratch scratch;
  Feed::Shared feed;
  Stage stages[2];
  Word own[kMostStages / 32];  // a bit for each stage in which this workgroup has an item
  Word worker, workers, verdict, goes_on[2];
};

FERRY_DEVICE Shared& shared() { return dynamic_shared<Shared>(); }
FERRY_DEVICE Word workers() { return agreed(int(shared().workers)); }
FERRY_DEVICE Word* flag_of(const ResidentCall& p, int stage) { return p.flags + stage * kFlagStride; }

FERRY_DEVICE Word first_item(int first_worker) {
  const Word all = shared().workers;
  const Word item = shared().worker - lesser<Word>(first_worker, all);
  return lesser(item, item + all);
}

// The first workgroup gives the others a moment to start, and then closes the roll. Those on it are running, so no wait
// is for one that another kernel keeps from starting. The rest end at once.
FERRY_DEVICE void enrol(const ResidentCall& p) {
  const Word worker = flag_add(&p.control->arrivals, 1);
  Word count = 0;
  if (worker == 0) {
    for (Word polls = kRollCall; (count = flag_load(&p.control->arrivals)) < gridDim.x && polls > 0; --polls) pause();
    flag_store(&p.control->workers, count);
  } else {
    for (Word polls = 1 << 24; (count = flag_load(&p.control->workers)) == 0 && polls > 0; --polls) pause();
  }
  acquire();
  shared().worker = worker, shared().workers = count;
}

FERRY_DEVICE void mark_own_stages(const ResidentCall& p) {
#pragma unroll 1
  for (int first = wave_index() * kWaveWidth; first < p.count; first += kAllThreads) {
    const Stage& stage = p.stages[lesser(first + lane(), p.count - 1)];
    const std::uint64_t own = ballot(first + lane() < p.count && first_item(stage.first_worker) < Word(stage.items));
    if (lane() < kWaveWidth / 32) shared().own[first / 32 + lane()] = Word(own >> 32 * lane());
  }
}

// From `stage` on; or p.count.
FERRY_DEVICE int own_stage(const ResidentCall& p, int stage) {
#pragma unroll 1
  for (; stage < p.count; stage = (stage | 31) + 1)
    if (const Word bits = agreed(int(shared().own[stage / 32])) & ~0U << stage % 32)
      return (stage & ~31) + count_bits((bits & -bits) - 1);
  return p.count;
}

// For a wave in which each lane has a need. Once any wait has run out, all others end too.
FERRY_DEVICE Word look(const ResidentCall& p, const Need& need, Word epoch) {
  const bool watches = lane() == kMostNeeds;
  const Word seen = watches || need.items > 0 ? flag_load(watches ? &p.control->failed : flag_of(p, need.stage)) : 0;
  if (ballot(watches && seen != 0)) return kStop;
  return ballot(!watches && std::int32_t(seen - epoch * need.items) < 0) ? kTimedOut : kGoOn;
}
FERRY_DEVICE Need own_need(const Stage& stage) { return lane() < kMostNeeds ? stage.needs[lane()] : Need{}; }

FERRY_DEVICE void fail(const ResidentCall& p, int stage) {
  finish_stores();
  barrier();
  if (threadIdx.x != 0) return;
  release();
  flag_store(&p.control->failed, stage + 1);
}

FERRY_DEVICE void stamp(const ResidentCall& p, int stage, Word Stamps::* which) {
  if (p.stamps && threadIdx.x == kPublisher)
    p.stamps[stage * p.workgroups + shared().worker].*which = nanoseconds() | 1;
}

// A workgroup's turn in a stage. A product waits as late as it can.
struct Visit : Within {
  FERRY_DEVICE const Stage& stage() const {
    return kCopiesStages ? shared().stages[copy] : unchanging(reread(call).stages[index]);
  }

  // False once any wait has run out.
  FERRY_DEVICE bool ready() {
    if (done > 0) return verdict == kGoOn;
    const ResidentCall& p = reread(call);
    const Need need = own_need(stage());
    verdict = poll(p.patience, shared().verdict, [&] { return look(p, need, epoch); });
    if (verdict == kTimedOut) fail(p, index);
    stamp(p, index, &Stamps::ready);
    return verdict == kGoOn;
  }

  const ResidentCall& call;
  Word epoch;
  int index, copy = 0;
  Word done = 0, verdict = kGoOn;  // the former counts items
};

FERRY_DEVICE void end_step(const Visit& turn) {
  const Ending& p = turn.stage().as<Ending>();
  bool ended = false;
#pragma unroll 1
  for (int row = lane(); wave_index() == 0 && row < p.advance.rows; row += kWaveWidth) {
    ended |= p.advance.ids[row] == kNotFinite;
#pragma unroll 1
    for (int i = 0; i < p.ends; ++i) ended |= p.advance.ids[row] == p.end_ids[i];
    p.advance.advance(row);
  }
  finish_stores();
  barrier();
  if (wave_index() != 0) return;
  const bool stops = ballot(ended || flag_load(p.request) != 0);
  acquire(), release();
  if (stops && lane() == 0) flag_store(&reread(turn.call).control->stopped, turn.epoch);
}

FERRY_DEVICE void run_items(Visit& turn, Feed& feed) {
  turn.done = 0;
#pragma unroll 1
  for (Word item = agreed(int(first_item(turn.stage().first_worker))); item < Word(agreed(turn.stage().items));
       item += workers(), ++turn.done) {
    if (turn.done > 0) barrier();
    const auto kind = Kind(agreed(int(turn.stage().kind)));
    if (kind == Kind::product) {
      multiply(turn.stage().as<Product>(), item, feed, turn);
    } else {
      if (turn.ready()) kind == Kind::ending ? end_step(turn) : run_item(turn.stage(), item);
    }
  }
}

// The next stage is copied while this one runs.
FERRY_DEVICE void run_step(const ResidentCall& call, Word epoch, Feed& feed) {
  const bool copies = kCopiesStages && threadIdx.x < kStageQuads;
  const auto fetch = [&](int stage) {
    return copies && stage < call.count ? load_quad(reinterpret_cast<const Quad*>(call.stages + stage) + threadIdx.x)
                                        : Quad{};
  };
  const auto keep = [&](int copy, const Quad& quad) {
    if (copies) reinterpret_cast<Quad*>(&shared().stages[copy])[threadIdx.x] = quad;
  };
  Visit turn{{}, call, epoch, own_stage(reread(call), 0)};
  keep(0, fetch(turn.index));
  barrier();
#pragma unroll 1
  while (turn.index < reread(call).count) {
    const int next = own_stage(reread(call), turn.index + 1);
    const Quad ahead = fetch(next);
    stamp(reread(call), turn.index, &Stamps::begin);
    run_items(turn, feed);
    keep(turn.copy ^= 1, ahead);
    publish({flag_of(reread(call), turn.index), ~0U, ~0U}, 0, turn.verdict == kGoOn ? turn.done : 0, kPublisher);
    stamp(reread(call), turn.index, &Stamps::end);
    turn.index = next;
  }
}

// Waits for the step's last stage, and tells all of the workgroup's threads whether another step follows.
FERRY_DEVICE bool goes_on(const ResidentCall& p, Word epoch, bool decides) {
  if (epoch == Word(p.steps)) return false;
  if (decides) {
    const Need need = lane() == 0 ? Need{p.count - 1, Word(p.stages[p.count - 1].items)} : Need{};
    const Word verdict = poll(p.patience, shared().verdict, [&] { return look(p, need, epoch); });
    if (verdict == kTimedOut) fail(p, p.count);
    if (threadIdx.x == 0) {
      shared().goes_on[epoch % 2] = verdict == kGoOn && flag_load(&p.control->stopped) == 0;
      acquire();
    }
  }
  Feed::meet_copiers();
  return agreed(int(shared().goes_on[epoch % 2]));
}

// False in a workgroup that has started too late.
FERRY_DEVICE bool takes_part(const ResidentCall& p) {
  Feed::initialise(shared().feed);
  if (threadIdx.x == 0) enrol(p);
  Feed::meet_copiers();
  if (Word(agreed(int(shared().worker))) >= workers()) return false;
  mark_own_stages(p);
  Feed::meet_copiers();
  return true;
}

FERRY_DEVICE void run_steps(const ResidentCall& p) {
  Feed feed{shared().feed};
  Word epoch = 1;
  do {
    run_step(p, epoch, feed);
  } while (goes_on(reread(p), epoch++, true));
}

}  // namespace
}  // namespace ferry::resident
