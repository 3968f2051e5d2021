#pragma once

#include "lib/model/decoder_state.hpp"

namespace ferry {

/// `step` for checked inputs that share one, whose sequences are not lost. The caller releases their windows' pages,
/// and cuts them back if it throws. The caches must keep room for `spare` more tokens.
std::vector<StepOutput> run_burst(Decoder::State& state, std::span<const StepInput> inputs, const BurstOptions& options,
                                  Index spare = 0);

}  // namespace ferry
