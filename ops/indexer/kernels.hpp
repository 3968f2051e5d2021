#pragma once

#include <optional>

#include "offload/launch.hpp"
#include "offload/pass.hpp"
#include "ops/common/paging.hpp"

namespace ferry {

struct ScoresCall {
  ConstView q, weights, cache;
  Paging paging;
  float scale;
  View scores;
  Index all_kept = 0;  // a token that sees no more keys than this need not be scored
};

struct TopKCall {
  ConstView scores, lengths;
  View positions;
  std::optional<Paging> paging = {};  // if given, positions become slots, as by `find_slots`
};

/// The scratch space of portable top-k for a few long rows.
struct Sieve {
  static bool pays(const Launch& launch, const TopKCall& call);
  Sieve(const Launch& launch, const TopKCall& call, Carver& carver);
  void run(const Launch& launch, const TopKCall& call) const;

  Index segments, words, room;
  std::uint64_t *leasts, *marks;  // [rows] and [rows, words], with a bit for each score
  std::int32_t* places;           // [rows, room]
  float* listed;                  // likewise
};

void index_scores_omp(const Launch& launch, const ScoresCall& call);
void top_k_omp(const Launch& launch, const TopKCall& call, Pass& pass);

// What the host runs in their place. False without `Launch::isa`, or if a thread's stack would not do.
bool index_scores_on_host(const Launch& launch, const ScoresCall& call);
bool top_k_on_host(const Launch& launch, const TopKCall& call, const Pass& pass);

FirstUse first_use(const ScoresCall& call);
FirstUse first_use(const TopKCall& call);

}  // namespace ferry
