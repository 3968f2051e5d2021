// The resident kernel: who takes part, and the way through the stages. A feed's header comes before this one.
#pragma once

#include "offload/hip/pass.hpp"
#include "ops/resident/tuned/visit.hpp"

namespace ferry::resident {
namespace {  // NOLINT(misc-anonymous-namespace-in-header): each target has its own kernel

constexpr int kAllThreads = kThreads + Feed::kHelpingThreads;
constexpr Word kRollCall = 64;  // looks for workgroups that have not yet started

FERRY_DEVICE Word workers() { return uniform(int(shared().workers)); }

// The same value in a vector register, where scalar ones are short.
FERRY_DEVICE Word in_lanes(Word value) { return kTarget.scalar_loads ? shuffle(value, lane()) : value; }

FERRY_DEVICE Word stride_of(const Stage& stage) { return lesser<Word>(shared().workers, uniform(stage.most_workers)); }

// Or ~0, if the workgroup has none.
FERRY_DEVICE Word first_item(const Stage& stage) {
  const Word all = shared().workers, place = shared().worker - lesser<Word>(stage.first_worker, all);
  const Word item = lesser(place, place + all);
  return item < Word(lesser(stage.items, stage.most_workers)) ? item : ~0U;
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
    const bool own = first + lane() < p.count && first_item(stage) != ~0U;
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

// For the workgroup's item after so many.
FERRY_DEVICE Duty duty_in(const Stage& stage, int index, Word done = 0) {
  const Word stride = stride_of(stage);
  Duty duty{index, Word(uniform(int(first_item(stage)))) + done * stride, stride, {}, {}, 0};
  if (uniform(stage.kind == Kind::product))
    duty.item = {stage.as<Product>(), int(duty.first)}, duty.chunk = Chunk{stage.as<Product>()};
  return duty;
}

FERRY_DEVICE void begin_stage(Visit& turn) {
  turn.has_waited = false;
  turn.stamp(&Stamps::begin);
}

FERRY_DEVICE void run_first_item(Visit& turn, Kind kind, const Duty& duty, Feed& feed) {
  if (kind == Kind::product) {
    multiply(turn.stage().as<Product>(), duty.item, duty.chunk, feed, turn);
  } else if (kind == Kind::route) {
    Router::run(turn.stage().as<Router::Route>(), duty.first, turn);
  } else if (kind == Kind::rows) {
    write_rows(turn.stage().as<Rows>(), duty.first, turn);
  } else if (kind == Kind::any_rows) {
    write_any_rows(turn.stage().as<Rows>(), duty.first, turn);
  } else if (kind == Kind::scores) {
    score(turn.stage(), duty.first, turn);
  } else if (kind == Kind::select) {
    Selector::run(turn.stage().as<Selector::Select>(), duty.first, turn);
  } else if (kind == Kind::heads) {
    attend_heads(turn.stage().as<tuned::heads::Job>(), duty.first, turn);
  } else if (kind == Kind::turn) {
    turn_heads(turn.stage().as<pooled::Heads>(), duty.first, turn);
  } else if (kind == Kind::project_streams) {
    tuned::streams::Projector::run(turn.stage().as<tuned::streams::Streams>(), duty.first, turn);
  } else if (kind == Kind::join_streams) {
    tuned::streams::join(turn.stage().as<tuned::streams::Streams>(), duty.first, turn);
  } else if (turn.settle(turn.glance()); !turn.stopped) {
    if (kind == Kind::ending || kind == Kind::attend) turn.go_on();
    kind == Kind::ending ? end_step(turn.stage().as<Ending>(), turn) : run_item(turn.stage(), duty.first, turn);
    if (kind == Kind::attend) turn.conclude();
  }
}

// Of a stage that is on its way to shared memory.
FERRY_DEVICE Quad fetch_stage(const ResidentCall& p, int index) {
  return load_quad(reinterpret_cast<const Quad*>(p.stages + lesser(index, p.count - 1)) +
                   lesser(lane(), kStageQuads - 1));
}
FERRY_DEVICE void keep_stage(int copy, const Quad& quad) {
  if (lane() < kStageQuads) reinterpret_cast<Quad*>(&shared().stages[copy])[lane()] = quad;
}

// After a step, for the workers and their helpers.
FERRY_DEVICE bool next_step_follows(const ResidentCall& p, Word epoch) {
  if (epoch == Word(p.steps)) return false;
  Feed::meet_all();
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

// Goes through the workgroup's stages once. The kernel's own file has it.
FERRY_DEVICE void run_step(Visit& turn, Feed& feed);

FERRY_DEVICE void run_steps(const ResidentCall& p) {
  Feed feed{shared().feed};
  Visit turn{{}, p};
  do {
    turn.epoch = in_lanes(turn.epoch + 1), turn.era = era_of(reread(p), turn.epoch);
    run_step(turn, feed);
    if (uniform(int(turn.epoch)) < reread(p).steps) await_ending(turn);
  } while (next_step_follows(reread(p), uniform(int(turn.epoch))));
}

}  // namespace
}  // namespace ferry::resident
