#include <ferry/rope.hpp>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "offload/call.hpp"
#include "ops/rope/kernels.hpp"

namespace ferry {

std::vector<float> rope_frequencies(Index width, double theta, const std::optional<Yarn>& yarn) {
  if (width < 0 || width % 2 != 0) fail("rope_frequencies: width is {}; expected an even number", width);
  if (!(theta > 1 && std::isfinite(theta))) fail("rope_frequencies: theta is {}; expected a number above 1", theta);
  if (yarn && !(yarn->factor > 0 && yarn->original_length > 0 && yarn->beta_fast > 0 && yarn->beta_slow > 0))
    fail("rope_frequencies: YaRN's factor, original_length, beta_fast and beta_slow must be positive");

  double low = 0, high = 1;
  if (yarn) {
    const auto pair_that_turns = [&](double times) {
      return width * std::log(yarn->original_length / (times * 2 * std::numbers::pi)) / (2 * std::log(theta));
    };
    low = pair_that_turns(yarn->beta_fast), high = pair_that_turns(yarn->beta_slow);
    low = std::max(yarn->truncate ? std::floor(low) : low, 0.0);
    high = std::min(yarn->truncate ? std::ceil(high) : high, width - 1.0);
    if (low == high) high += 0.001;
  }
  std::vector<float> frequencies(width / 2);
  for (Index i = 0; i < width / 2; ++i) {
    const auto period = float(std::pow(double(float(theta)), double(float(2 * i) / float(width))));
    frequencies[i] = 1 / period;
    if (!yarn) continue;
    const float kept = 1 - std::clamp((float(i) - float(low)) / float(high - low), 0.0f, 1.0f);
    const float slowed = 1 / (float(yarn->factor) * period) * (1 - kept), plain = frequencies[i] * kept;
    frequencies[i] = slowed + plain;
  }
  return frequencies;
}

void rope(Context& ctx, ConstView x, ConstView positions, const Rope& rotation, View out) {
  Call call{ctx, "rope"};
  call.rows("x", x, {Type::f32, Type::bf16}, {kAny, kAny, kAny});
  call.require(x.extent(2) % 2 == 0, "x has width {}; expected an even number", x.extent(2));
  call.rows("positions", positions, {Type::i32}, {x.extent(0)});
  call.rows("frequencies", rotation.frequencies, {Type::f32}, {x.extent(2) / 2});
  call.output_rows("out", out, {x.type()}, x.extents(), {"x"});
  if (call.run_tuned(RopeCall{x, positions, rotation, out})) return;
  call.run_portable([&](const Launch& launch) { rope_omp(launch, x, positions, rotation, out); });
}

}  // namespace ferry
