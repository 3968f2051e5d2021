#pragma once

#include <ferry/sampling.hpp>

#include <cmath>

#include "offload/launch.hpp"
#include "offload/pass.hpp"
#include "ops/common/race.hpp"

namespace ferry {

/// What a `strict` draw gives for a row in which any logit is NaN or infinite.
constexpr std::int32_t kNotFinite = -1;

inline Filters filters_of(const Sampling& s, Index columns) {
  return {s.effective_temperature(), s.top_p, s.min_p > 0 ? std::log(s.min_p) : -HUGE_VALF,
          std::int32_t(s.top_k > 0 ? lesser(s.top_k, columns) : columns), s.seed};
}

struct SampleCall {
  float temperature() const { return sampling.effective_temperature(); }
  bool by_count() const { return sampling.top_k > 0 && sampling.top_k < logits.extent(1); }
  bool by_mass() const { return sampling.top_p < 1; }
  Filters filters() const { return filters_of(sampling, logits.extent(1)); }

  ConstView logits;
  Sampling sampling;
  ConstView counters;
  View ids;
  bool strict = false;
  /// On the device, for each row. `sampling` then only says which filters any of them may have.
  const Filters* each = nullptr;
};

/// Throws Error for a number outside its range.
void check_sampling(const Sampling& sampling);
void sample(Context& ctx, const SampleCall& arguments);

/// Changes logits before a draw. A set of ids is a row of i32, with a bit for each id. For each id v:
///
///     logits[t, v] = -infinity, if v is in suppressed[t]; or else, if v is in repeated[t],
///     logits[t, v] times `penalty` if it is negative, and over `penalty` if it is not
struct PenaltyCall {
  View logits;  // f32
  ConstView repeated, suppressed;
  float penalty;
};

void penalize(Context& ctx, const PenaltyCall& arguments);

/// What a decoder does between two steps, on the device. For each row r:
///
///     history[steps[r], r] = ids[r];   steps[r], lengths[r] and counters[r] each grow by 1
struct AdvanceCall {
  int rows;
  const std::int32_t* ids;
  std::int32_t *history, *steps, *lengths;
  std::int64_t* counters;

  constexpr void advance(Index row) const {
    history[steps[row]++ * Index{rows} + row] = ids[row];
    ++lengths[row], ++counters[row];
  }
};

void advance(Context& ctx, const AdvanceCall& arguments);

void sample_omp(const Launch& launch, const SampleCall& call, Pass& pass);
void penalize_omp(const Launch& launch, const PenaltyCall& call);
void advance_omp(const Launch& launch, const AdvanceCall& call);

/// What the host runs at a temperature of 0, given `Launch::isa`.
void choose_greedily_on_host(const Launch& launch, const SampleCall& call);

FirstUse first_use(const SampleCall& call);
FirstUse first_use(const AdvanceCall& call);

}  // namespace ferry
