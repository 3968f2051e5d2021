#pragma once

#include <ferry/buffer.hpp>
#include <ferry/decoder.hpp>

namespace ferry {

/// Keeps a step's logits as the model gave them, and works out log-probabilities from them on the device.
class LogProbabilities {
 public:
  static constexpr Index kMostLikeliest = 64;

  explicit LogProbabilities(Context& ctx) : ctx_(ctx) {}

  void keep(const ConstView& logits);

  struct Row {
    float drawn;
    std::vector<StepOutput::Likely> likeliest;
  };
  /// For each row that was kept, given its id. It uses those logits up.
  std::vector<Row> of(std::span<const std::int32_t> ids, Index likeliest);

 private:
  Context& ctx_;
  Buffer room_, integers_, floats_;
  View logits_;
};

}  // namespace ferry
