// The resident kernel: who takes part, and the way through the stages. A feed's header comes before this one.
#pragma once

#include "offload/hip/pass.hpp"
#include "ops/resident/tuned/visit.hpp"

namespace ferry::resident {
namespace {  // NOLINT(misc-anonymous-namespace-in-header): each target has its own kernel

constexpr int kAllThreads = kThreads + Feed::kHelpingThreads;
constexpr Word kRollCall = 64;  // looks for workgroups that have not yet started

FERRY_DEVICE Word workers() { return uniform(int(shared().workers)); }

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
    flag_store(&p.control->workers, count = lesser(count, p.most_workers));
  } else {
    for (Word polls = 1 << 24; (count = flag_load(&p.control->workers)) == 0 && polls > 0; --polls) pause();
  }
  acquire();
  shared().worker = worker, shared().workers = count, shared().trouble = 0;
}

FERRY_DEVICE void mark_own_stages(const ResidentCall& p) {
#pragma unroll 1
  for (int first = wave_index() * kWaveWidth; first < p.count; first += kAllThreads) {
    const Stage& stage = p.stages[lesser(first + lane(), p.count - 1)];
    const bool own = first + lane() < p.count && first_item(stage.first_worker) < Word(stage.items);
#pragma unroll
    for (int among = kAll; among <= Feed::kRunsAhead; ++among) {
      const std::uint64_t bits = ballot(own && (among == kAll || stage.kind == Kind::product));
      if (lane() < kWaveWidth / 32) shared().own[among][first / 32 + lane()] = Word(bits >> 32 * lane());
    }
  }
}

// From `stage` on; or p.count.
template <Among kAmong = kAll>
FERRY_DEVICE int own_stage(const ResidentCall& p, int stage) {
#pragma unroll 1
  for (; stage < p.count; stage = (stage | 31) + 1)
    if (const Word bits = uniform(int(shared().own[kAmong][stage / 32])) & ~0U << stage % 32)
      return (stage & ~31) + __builtin_ffs(int(bits)) - 1;
  return p.count;
}

FERRY_DEVICE void end_step(Visit& turn) {
  const Ending& p = turn.stage().as<Ending>();
  bool stops = false;
#pragma unroll 1
  for (int row = lane(); wave_index() == 0 && row < p.advance.rows; row += kWaveWidth) {
#pragma unroll
    for (int i = 0; i < Ending::kEndIds; ++i) stops |= p.advance.ids[row] == p.end_ids[row * Ending::kEndIds + i];
    p.advance.advance(row);
  }
  if (wave_index() == 0) {
    stops = ballot(stops || flag_load(p.request) != 0);
    acquire();
    float votes[kMostRanks] = {};
    if (const Peers& peers = reread(turn.call).peers; peers.ranks > 0)
      exchange(votes, stops, lane() == 0, 0, 0, peers.each, turn);
#pragma unroll
    for (const float vote : votes) stops |= vote != 0;
  }
  finish_stores();
  turn.conclude();
  if (threadIdx.x != 0) return;
  release();
  if (stops) flag_store(&reread(turn.call).control->stopped, turn.epoch);
}

// Gives how many there were.
FERRY_DEVICE Word run_items(Visit& turn, Feed& feed) {
  turn.has_waited = false;
  Word done = 0;
#pragma unroll 1
  for (Word item = uniform(int(first_item(turn.stage().first_worker))); item < Word(uniform(turn.stage().items));
       item += workers(), ++done) {
    if (done > 0) barrier();
    const auto kind = Kind(uniform(int(turn.stage().kind)));
    if (kind == Kind::product) {
      multiply(turn.stage().as<Product>(), int(item), feed, turn);
    } else if (kind == Kind::route) {
      Router::run(turn.stage().as<Router::Route>(), item, turn);
    } else if (kind == Kind::rows) {
      write_rows(turn.stage().as<Rows>(), item, turn);
    } else {
      turn.settle(turn.glance());
      if (turn.stopped) continue;
      if (kind == Kind::ending || kind == Kind::attend) barrier();  // all have seen that, before any gives up anew
      kind == Kind::ending ? end_step(turn) : run_item(turn.stage(), item, turn);
      if (kind == Kind::attend) turn.conclude();
    }
  }
  return done;
}

// The next stage is copied while this one runs.
FERRY_DEVICE void run_step(Visit& turn, Feed& feed) {
  const ResidentCall& call = turn.call;
  const bool copies = kCopiesStages && threadIdx.x - kThreads / 2 < kStageQuads;
  const auto fetch = [&](int stage) {
    return copies && stage < call.count
               ? load_quad(reinterpret_cast<const Quad*>(call.stages + stage) + (threadIdx.x - kThreads / 2))
               : Quad{};
  };
  const auto keep = [&](int copy, const Quad& quad) {
    if (copies) reinterpret_cast<Quad*>(&shared().stages[copy])[threadIdx.x - kThreads / 2] = quad;
  };
  turn.index = own_stage(reread(call), 0);
  keep(turn.copy, fetch(turn.index));
  barrier();
#pragma unroll 1
  while (turn.index < reread(call).count) {
    const int next = own_stage(reread(call), turn.index + 1);
    const Quad ahead = fetch(next);
    turn.stamp(&Stamps::begin);
    const Word done = run_items(turn, feed);
    keep(turn.copy ^= 1, ahead);
    feed.publish(flag_of(reread(call), turn.index), turn.stopped ? 0 : done);
    turn.stamp(&Stamps::end);
    turn.index = next;
  }
}

// After a step, for the workers and the waves that copy.
FERRY_DEVICE bool next_step_follows(const ResidentCall& p, Word epoch) {
  if (epoch == Word(p.steps)) return false;
  Feed::meet_copiers();
  return uniform(int(shared().goes_on[epoch % 2]));
}

FERRY_DEVICE void await_ending(Visit& turn) {
  const ResidentCall& p = reread(turn.call);
  turn.index = p.count - 1;
  if (!turn.stopped && wave_index() == kWatcher) {
    const Need need = lane() == 0 ? Need{p.count - 1, Word(p.stages[p.count - 1].items)} : Need{};
    turn.await_flags(need, turn.read_flag(need));
  }
  turn.conclude();
  if (threadIdx.x != 0) return;
  shared().goes_on[turn.epoch % 2] = !turn.stopped && flag_load(&p.control->stopped) == 0;
  acquire();
}

// False in a workgroup that has started too late.
FERRY_DEVICE bool takes_part(const ResidentCall& p) {
  Feed::initialise(shared().feed);
  if (threadIdx.x == 0) enrol(p);
  Feed::meet_all();
  if (Word(agreed(int(shared().worker))) >= Word(agreed(int(workers())))) return false;
  mark_own_stages(p);
  Feed::meet_all();
  return true;
}

FERRY_DEVICE void run_steps(const ResidentCall& p) {
  Feed feed{shared().feed};
  Visit turn{{}, p};
  do {
    turn.era = era_of(reread(p), ++turn.epoch);
    run_step(turn, feed);
    if (turn.epoch < Word(reread(p).steps)) await_ending(turn);
  } while (next_step_follows(reread(p), turn.epoch));
  feed.close();
}

}  // namespace
}  // namespace ferry::resident
