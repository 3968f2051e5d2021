// Multi-token prediction. The MTP layer's entry at position p is made from the main model's hidden state there and the
// token at p + 1. So the entry of a sequence's last position waits, as its row of `pending`, for the next token.
#pragma once

#include <algorithm>

#include "lib/model/decoder_state.hpp"

namespace ferry {

/// Before `inputs` are appended: writes the entries that wait for their first tokens.
void complete_pending(Decoder::State& state, std::span<const Decoder::Input> inputs);

/// Keeps a row of the MTP layer's input, whose `number` is on the device, for a sequence's last position.
void keep_pending(Decoder::State& state, Index sequence, const ConstView& number);

inline bool ends(const StepInput& input, std::int32_t id) { return std::ranges::count(input.end_ids, id) > 0; }

/// The places of one input's ids among those that a burst has drawn.
using Kept = std::vector<Index>;

/// Appends each input's token and verifies drafts after it. Keeps the ids that follow, from 1 to `most` of them, of
/// which all but the last are then in the caches. None follows an end id. The last is kNotFinite if its logits were, or
/// a draft's. Only a resident launch takes more than one step.
std::vector<Kept> speculate(Decoder::State& state, std::span<const StepInput> inputs, Index most,
                            const BurstOptions& options, Stepper::Drawn& drawn);

}  // namespace ferry
