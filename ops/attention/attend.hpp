// What `attend` shares with the resident step.
#pragma once

#include <ferry/fused.hpp>

#include "ops/attention/kernels.hpp"

namespace ferry {

/// What lasts from one step to the next, if keys are to be selected. `scores` may have fewer rows than there are
/// tokens.
struct IndexerScratch {
  IndexerScratch(const Indexer* selecting, const Paging& paging, Carver& carver);
  View q, visible, scores;
};

/// The jobs are the latent, the queries' rotary part, the indexer's key and its queries.
RowsCall input_rows(const Attention& attention, const std::optional<Indexer>& indexer, const Paging& paging,
                    const IndexerScratch& scratch);

/// As much of `attend` as adds the tokens to the caches. The decoder's arrays are taken as right.
void write_keys(Context& ctx, const Attention& attention, const std::optional<Indexer>& indexer, const Batch& batch);

}  // namespace ferry
