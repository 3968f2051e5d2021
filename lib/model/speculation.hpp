// Multi-token prediction. The MTP layer's entry at position p is made from the main model's hidden state there and the
// token at p + 1. So the entry of a sequence's last position waits, as its row of `pending`, for the next token.
#pragma once

#include "lib/model/decoder_state.hpp"

namespace ferry {

/// Before `inputs` are appended: writes the entries that wait for their first tokens.
void complete_pending(Decoder::State& state, std::span<const Decoder::Input> inputs);

/// Keeps a row of the MTP layer's input, whose `number` is on the device, for a sequence's last position.
void keep_pending(Decoder::State& state, Index sequence, const ConstView& number);

/// Appends each sequence's `last` id and verifies `drafts` more. Gives the ids that follow it, 1 to drafts + 1 of them,
/// of which all but the last are then in the caches. None follows an id at which `ends` is true. The last is kNotFinite
/// if its logits were, or a draft's.
std::vector<std::vector<std::int32_t>> speculate(Decoder::State& state, std::span<const Index> sequences,
                                                 std::span<const std::int32_t> last, Index drafts,
                                                 const Generation& generation,
                                                 const std::function<bool(std::int32_t)>& ends);

}  // namespace ferry
