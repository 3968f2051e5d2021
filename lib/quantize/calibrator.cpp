#include "lib/quantize/calibrator.hpp"

#include <algorithm>
#include <cmath>

#include "offload/files/file.hpp"
#include "offload/files/output_file.hpp"
#include "offload/text.hpp"

namespace ferry::quantizer {

Index most_calibration_tokens(const Config& config) {
  constexpr Index kStateBytes = Index{3} << 29;  // two f32 arrays [tokens, hidden], and the routing
  const auto* experts = config.find<RoutedExpertsConfig>();
  return std::max<Index>(kStateBytes / (8 * config.hidden + (experts ? 32 * experts->a_token : 0) + 16), 1);
}

Calibrator::Calibrator(Context& ctx, const Config& config, const TensorIndex& tensors,
                       std::span<const std::int32_t> tokens, std::filesystem::path state)
    : ctx_(ctx), config_(config), tensors_(tensors), state_(std::move(state)) {
  if (!is_present(state_)) {
    stream_ = internal::embed_tokens(config, tensors, tokens);
    return;
  }
  const InputFile file{state_};
  stream_.resize(tokens.size() * config.hidden);
  file.read(0, sizeof next_layer_, &next_layer_);
  file.read(sizeof next_layer_, std::ssize(bytes_of(stream_)), stream_.data());
}

std::vector<internal::Importance> Calibrator::importance(Index layer) {
  if (next_layer_ < 0 || next_layer_ > layer) {  // a finished file has been removed since
    std::filesystem::remove(state_);
    fail("{}: the saved calibration was past layer {} and is discarded; run the command again", state_.string(), layer);
  }
  std::vector<internal::Importance> experts;
  while (next_layer_ <= layer) experts = internal::calibrate_layer(ctx_, config_, tensors_, next_layer_++, stream_);
  return experts;
}

void Calibrator::check() const {
  if (!std::all_of(stream_.begin(), stream_.end(), [](float x) { return std::isfinite(x); }))
    fail("the calibration tokens' activations overflow in layer {}", next_layer_ - 1);
}

void Calibrator::save() const {
  OutputFile file{state_};
  file.append(bytes_of(std::span{&next_layer_, 1}));
  file.append(bytes_of(stream_));
  file.finish();
}

}  // namespace ferry::quantizer
