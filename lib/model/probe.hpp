// What tests may see and change of a decoder. It may change in any release.
#pragma once

#include <ferry/decoder.hpp>

namespace ferry::internal {

/// Is given the MTP layer's logits for the token at `position`, and may replace the id that was drafted from them.
using DraftObserver =
    std::function<void(Index sequence, Index position, std::span<const float> logits, std::int32_t& id)>;
FERRY_API void observe_drafts(Decoder& decoder, DraftObserver observer);

/// For resident steps: the workgroups that are launched, or 0 for all; and the looks after which a wait gives up.
FERRY_API void limit_resident(Decoder& decoder, Index workgroups, std::uint32_t patience = 1 << 24);

/// What the latest step of `generate` left on the device. The last two are those of the last layers to write them.
struct LastStep {
  ConstView logits, selection, expert_ids;
};
FERRY_API LastStep last_step(Decoder& decoder);

}  // namespace ferry::internal
