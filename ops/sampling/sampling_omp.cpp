// Sampling with no sort and no prefix sum. The filters are thresholds on the logit, and the draw is a race.
#include "ops/common/race.hpp"
#include "ops/common/select.hpp"
#include "ops/sampling/kernels.hpp"

namespace ferry {
namespace {

struct Draws {
  Draws(const Launch& launch, const ConstView& logits, Carver& carver)
      : selection(launch, logits, carver),
        likeliest(carver.take<std::uint64_t>(logits.extent(0) * selection.segments)),
        drawn(carver.take<std::uint64_t>(logits.extent(0) * selection.segments)) {}
  Selection selection;
  std::uint64_t *likeliest, *drawn;  // each segment's best candidate
};

// Each segment's best candidate: by logit, or given `likeliest` by the race among the tokens that pass the filters.
void find_best(const Launch& launch, const SampleCall& call, Index segments, const std::uint64_t* likeliest,
               const Cut* cuts, std::uint64_t* results) {
  const ConstView& view = call.logits;
  const auto* counters = static_cast<const std::int64_t*>(call.counters.data());
  const Index columns = view.extent(1), stride = view.stride(0);
  const Type type = view.type();
  const void* logits = view.data();
  const float usual_temperature = call.temperature(), usual_odds = call.filters().least_odds;
  const std::uint64_t usual_seed = call.sampling.seed;
  const Filters* each = call.each;
  const bool strict = call.strict;
  const Grid grid = launch.grid(view.extent(0) * segments);
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk)                                                         \
    is_device_ptr(logits, likeliest, cuts, counters, results, each)
  for (Index id = 0; id < lanes; ++id) {
    const Index item = wave::item(id);
    const int lane = wave::lane(id);
    const Share share{item, segments, columns, nullptr};
    const float temperature = each ? each[share.row].temperature : usual_temperature;
    const float least_odds = each ? each[share.row].least_odds : usual_odds;
    const std::uint64_t seed = each ? each[share.row].seed : usual_seed;
    const float top = likeliest ? candidate_score(best_candidate(likeliest + share.row * segments, segments, lane)) : 0;
    const std::uint32_t least_key = greater(cuts ? cuts[item].key : 0, order_key(-kInfinity) + 1);
    std::uint64_t best = strict && top == kInfinity ? kSpoilt : candidate(-kInfinity, 0);
    for_each_key(type, logits, share.row * stride, share, lane, [&](Index token, std::uint32_t key) {
      if (strict && is_lowest(key)) best = kSpoilt;
      if (key < least_key) return;
      float score = score_of(key);
      if (likeliest && temperature > 0) {
        score = log_odds(score, top, temperature);
        if (score < least_odds) return;
        score -= handicap(race_number(seed, token, counters[share.row]));
      }
      best = greater(best, candidate(score, token));
    });
    best = wave::max(best, lane);
    if (lane == 0) results[item] = best;
  }
}

void pick(const Launch& launch, const std::uint64_t* candidates, Index segments, const SampleCall& call) {
  auto* ids = static_cast<std::int32_t*>(call.ids.data());
  const bool strict = call.strict;
  const Grid grid = launch.grid(call.ids.extent(0));
  const Index lanes = grid.lanes;
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(candidates, ids)
  for (Index id = 0; id < lanes; ++id) {
    const std::uint64_t best = best_candidate(candidates + wave::item(id) * segments, segments, wave::lane(id));
    if (wave::lane(id) == 0)
      ids[wave::item(id)] = strict && candidate_score(best) == kInfinity ? kNotFinite : candidate_index(best);
  }
}

}  // namespace

void sample_omp(const Launch& launch, const SampleCall& call, Pass& pass) {
  const ConstView& logits = call.logits;
  const Draws scratch{launch, logits, pass.carver};
  if (!pass.launches) return;
  if (launch.has_host_loops() && call.temperature() == 0) return choose_greedily_on_host(launch, call);
  const Selection& selection = scratch.selection;
  find_best(launch, call, selection.segments, nullptr, nullptr, scratch.likeliest);
  if (call.temperature() == 0) return pick(launch, scratch.likeliest, selection.segments, call);

  const bool by_count = call.by_count(), by_mass = call.by_mass();
  if (by_count) cut_by_count(launch, logits, nullptr, call.sampling.top_k, selection, call.each);
  if (by_mass)
    cut_by_mass(launch, logits, scratch.likeliest, call.temperature(), call.sampling.top_p, by_count, selection,
                call.each);
  find_best(launch, call, selection.segments, scratch.likeliest, by_count || by_mass ? selection.cuts : nullptr,
            scratch.drawn);
  pick(launch, scratch.drawn, selection.segments, call);
}

void penalize_omp(const Launch& launch, const PenaltyCall& call) {
  auto* logits = static_cast<float*>(call.logits.data());
  const auto* repeated = static_cast<const std::uint32_t*>(call.repeated.data());
  const auto* suppressed = static_cast<const std::uint32_t*>(call.suppressed.data());
  const Index stride = call.logits.stride(0), words = call.suppressed.extent(1), all = call.repeated.size();
  const float penalty = call.penalty;
  const Grid grid = launch.grid(ceil_div(all, launch.wave_width));
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(logits, repeated, suppressed)
  for (Index word = 0; word < all; ++word) {
    const std::uint32_t banned = suppressed[word];
    for (std::uint32_t bits = repeated[word] | banned; bits != 0; bits &= bits - 1) {
      const int bit = __builtin_ctz(bits);
      float& logit = logits[word / words * stride + word % words * 32 + bit];
      logit = banned >> bit & 1 ? -kInfinity : logit < 0 ? logit * penalty : logit / penalty;
    }
  }
}

void advance_omp(const Launch& launch, const AdvanceCall& call) {
  const int rows = call.rows;
  const std::int32_t* ids = call.ids;
  std::int32_t *history = call.history, *steps = call.steps, *lengths = call.lengths;
  std::int64_t* counters = call.counters;
  const Grid grid = launch.grid(1);
#pragma omp target teams distribute parallel for if (target : grid.offload) device(grid.device) num_teams(grid.teams) \
    thread_limit(grid.threads) schedule(static, wave::kChunk) is_device_ptr(ids, history, steps, lengths, counters)
  for (Index row = 0; row < rows; ++row) AdvanceCall{rows, ids, history, steps, lengths, counters}.advance(row);
}

}  // namespace ferry
