#include "lib/quantize/calibration.hpp"

#include <algorithm>
#include <cmath>

#include "lib/checkpoint/npy.hpp"
#include "lib/checkpoint/stored.hpp"
#include "support/device.hpp"
#include "support/files.hpp"

namespace ferry::test {

TEST_CASE("calibration, a layer and an expert at a time, computes what transformers does", "[calibration][heavy]") {
  // Without an indexer and with two pages; with stacked FP8 experts; with an indexer, and so several sequences.
  const fs::path folder = checkpoint(GENERATE("odd-deepseek-v2", "odd-deepseek-v3-fp8", "odd-glm-dsa"));
  CAPTURE(folder);
  const Config c = read_config(folder);
  const TensorIndex tensors{folder};
  std::vector<std::int32_t> tokens = read_ids(folder / "tokens.txt");
  const Index period = c.selected_keys() > 0 ? c.selected_keys() : std::ssize(tokens);
  tokens.resize(c.selected_keys() > 0 ? 2 * period + 3 : period);
  for (Index t = period; t < std::ssize(tokens); ++t) tokens[t] = tokens[t % period];

  Context ctx = context();
  std::vector<float> stream = internal::embed_tokens(c, tensors, tokens);
  for (Index layer = 0; layer < std::ssize(c.layers); ++layer) {
    const auto* experts = c.layers[layer].find<RoutedExpertsConfig>();
    Index routed = 0;
    for (const internal::Importance& expert : internal::calibrate_layer(ctx, c, tensors, layer, stream)) {
      routed += expert.tokens;
      CHECK((std::ssize(expert.hidden) == c.hidden && std::ssize(expert.inner) == experts->inner));
      CHECK(*std::min_element(expert.inner.begin(), expert.inner.end()) > 0);
    }
    CHECK(routed == (experts ? std::ssize(tokens) * experts->a_token : 0));
  }

  std::vector<float> gain(c.hidden), head(c.vocabulary * c.hidden), expected(c.vocabulary);
  read_values(find_rows(tensors, c.fp8_block, "model.norm.weight", {c.hidden}), gain.data());
  read_values(find_rows(tensors, c.fp8_block, "lm_head.weight", {c.vocabulary, c.hidden}), head.data());
  const NpyReader logits{folder / "logits.npy"};
  Index wrong = 0;
  for (Index t = 0; t < std::ssize(tokens); ++t) {
    const float* x = &stream[t * c.hidden];
    logits.read_row(t % period, expected);
    for (Index v = 0; v < c.vocabulary; ++v) {
      double sum = 0, squares = 0;
      for (Index j = 0; j < c.hidden; ++j) sum += x[j] * gain[j] * head[v * c.hidden + j], squares += x[j] * x[j];
      wrong += !(std::abs(sum / std::sqrt(squares / double(c.hidden) + c.norm_eps) - expected[v]) <= 4e-4);
    }
  }
  CHECK(wrong == 0);
}

}  // namespace ferry::test
