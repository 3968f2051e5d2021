// The last stage of a step, which gets the next one ready and decides whether there is to be one.
#pragma once

#include "ops/resident/tuned/items.hpp"
#include "ops/resident/tuned/mirrors.hpp"

namespace ferry::resident {

FERRY_DEVICE bool is_end_id(const Ending& p, int row, std::int32_t id) {
  bool is = false;
#pragma unroll
  for (int i = 0; i < Ending::kEndIds; ++i) is |= id == p.end_ids[row * Ending::kEndIds + i];
  return is;
}

/// For a whole wave, whose lanes each have one of a sequence's ids. Gives how many it keeps.
FERRY_DEVICE int accept(const Ending& p, int sequence, bool& stops) {
  const AdvanceCall& plain = p.advance;
  const Acceptance& a = p.acceptance;
  const int each = 1 + a.drafts, own = lesser(lane(), a.drafts), at = sequence * each + own;
  const int drafted = lesser(own, a.drafts - 1) * plain.rows + sequence;
  const std::int32_t draft = a.tokens[plain.rows + drafted], step = plain.steps[sequence];
  const std::int32_t length = plain.lengths[sequence];
  const std::int32_t id = ballot(draft == kNotFinite) ? kNotFinite : plain.ids[at];
  const bool ends = is_end_id(p, sequence, id);
  const int kept = __builtin_ffsll(ballot(ends || id != draft || own == a.drafts));
  stops |= (lane() < kept && ends) || length + kept > a.limits[sequence];
  wave_barrier();
  if (lane() < each) plain.history[Index{step} * plain.rows * each + at] = own < kept ? id : kRejected;
  if (lane() < each) plain.counters[at] += kept;
  if (lane() < a.drafts) a.lengths[drafted] += kept, a.counters[drafted] += kept;
  if (lane() == kept - 1)
    a.tokens[sequence] = id, plain.steps[sequence] = step + 1, plain.lengths[sequence] = length + kept;
  return kept;
}

FERRY_DEVICE void carry(const Acceptance::Carry& c, int sequence, int row, int runs) {
  constexpr int kInFlight = 8;
  const int place = c.rows ? c.rows[sequence] : sequence;
  const Quad* from = static_cast<const Quad*>(c.from) + Index{row} * c.from_stride;
  Quad* to = static_cast<Quad*>(c.to) + Index{place} * c.to_stride;
#pragma unroll 1
  for (int first = int(threadIdx.x); place >= 0 && first < runs; first += kInFlight * kThreads) {
    Quad held[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) held[i] = load_quad(from + lesser(first + i * kThreads, runs - 1));
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      if (first + i * kThreads < runs) to[first + i * kThreads] = held[i];
  }
}

/// True in a lane of the first wave if a row ends the launch.
FERRY_DEVICE bool advance_rows(const Ending& p) {
  bool stops = false;
  if (p.acceptance.drafts == 0) {
#pragma unroll 1
    for (int row = lane(); wave_index() == 0 && row < p.advance.rows; row += kWaveWidth)
      stops |= is_end_id(p, row, p.advance.ids[row]), p.advance.advance(row);
    return stops;
  }
  int& kept = dynamic_shared<int>();
#pragma unroll 1
  for (int sequence = 0; sequence < p.advance.rows; ++sequence) {
    if (const int count = wave_index() == 0 ? accept(p, sequence, stops) : 0; threadIdx.x == 0) kept = count;
    barrier();
    const int row = sequence * (1 + p.acceptance.drafts) + uniform(kept) - 1;
#pragma unroll 1
    for (const Acceptance::Carry& c : p.acceptance.carries) carry(c, sequence, row, p.acceptance.runs);
    barrier();
  }
  return stops;
}

template <class Place>
FERRY_DEVICE void end_step(const Ending& p, Place& place) {
  bool stops = advance_rows(p);
  if (wave_index() == 0) {
    stops = ballot(stops || flag_load(p.request) != 0);
    acquire();
    float votes[kMostRanks] = {};
    if (const Peers& peers = reread(place.call).peers; peers.ranks > 0)
      exchange(votes, stops, lane() == 0, 0, 0, peers.each, place);
#pragma unroll
    for (const float vote : votes) stops |= vote != 0;
  }
  finish_stores();
  place.conclude();
  if (threadIdx.x != 0) return;
  release();
  if (stops) flag_store(&reread(place.call).control->stopped, place.epoch);
}

}  // namespace ferry::resident
