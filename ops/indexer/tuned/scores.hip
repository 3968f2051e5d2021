#include "ops/indexer/tuned/score_kernel.hpp"

namespace ferry::tuned {

Decline index_scores(Pass& pass, const ScoresCall& call) {
  return scoring::score_with<scoring::WaveProducts, scoring::WaveProducts>(pass, call);
}

}  // namespace ferry::tuned
