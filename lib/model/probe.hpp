// What tests may see and change of a decoder. It may change in any release.
#pragma once

#include <ferry/decoder.hpp>

namespace ferry::internal {

/// Is given the MTP layer's logits for the token at `position`, and may replace the id that was drafted from them.
using DraftObserver =
    std::function<void(Index sequence, Index position, std::span<const float> logits, std::int32_t& id)>;
FERRY_API void observe_drafts(Decoder& decoder, DraftObserver observer);

/// For resident steps: the workgroups that are launched, or 0 for all; and the looks after which a wait gives up.
/// Now and then a wave stalls for so many nanoseconds in an exchange between ranks.
FERRY_API void limit_resident(Decoder& decoder, Index workgroups, std::uint32_t patience = 1 << 26,
                              std::uint32_t stall = 0);

/// Lets one rank of a group stand for all in resident steps: each sum has its own part from every rank, which comes
/// after this latency. Graphs capture `in_graphs`, if that is given, in place of NCCL's sum.
FERRY_API void loop_back(Decoder& decoder, std::uint32_t nanoseconds,
                         std::function<void(const View& values, void* stream)> in_graphs = {});

/// How many times a step of a new shape has been prepared.
FERRY_API Index steps_built(Decoder& decoder);

/// The table [vocabulary, hidden], to be overwritten.
FERRY_API View embedding_of(Decoder& decoder);

/// What a layer chose for each token: [tokens, k] slots of keys, and [tokens, k] experts with their weights, after
/// which may come a shared one. What it does not choose is absent.
struct Choices {
  View keys = {}, experts = {}, weights = {};
};

/// Is given each choice that launches make. It may overwrite it, and then gives true.
using Steering = std::function<bool(Index layer, const Choices& made)>;
FERRY_API void steer(Decoder& decoder, Steering steering);

/// From now on, each layer of a model on one device chooses in arrays of its own, in every form of step.
FERRY_API void keep_choices(Decoder& decoder);

/// What the latest step of `generate` left on the device. The choices are those kept, for each layer.
struct LastStep {
  ConstView logits;
  ConstView drafts;  // [drafts, sequences], which it verified
  std::vector<Choices> choices;
};
FERRY_API LastStep last_step(Decoder& decoder);

}  // namespace ferry::internal
