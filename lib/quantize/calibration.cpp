#include "lib/quantize/calibration.hpp"

#include <algorithm>
#include <numeric>

#include "lib/model/blocks/stored_experts.hpp"
#include "lib/model/model.hpp"
#include "offload/integers.hpp"
#include "ops/moe/kernels.hpp"

namespace ferry::internal {
namespace {

constexpr Index kRowsAtOnce = 512;

// A token that an expert is run on, and the weight of the output in the token's stream.
struct Visit {
  Index token;
  float weight;
};

// The sums of squares get a flat part, worth a few tokens, lest a column count for nothing because it happened to be
// quiet in a small sample.
std::vector<float> mean_squares(const std::vector<double>& sums, Index tokens) {
  constexpr double kFlatTokens = 4;
  const double flat = kFlatTokens * std::accumulate(sums.begin(), sums.end(), 0.0) / double(tokens * sums.size());
  std::vector<float> means(sums.size());
  for (std::size_t c = 0; c < sums.size(); ++c) means[c] = float((sums[c] + flat) / (double(tokens) + kFlatTokens));
  return means;
}

void add_squares(const float* rows, Index count, std::vector<double>& sums) {
  for (Index t = 0; t < count; ++t)
    for (double& sum : sums) sum += double(*rows) * *rows, ++rows;
}

// Adds other tokens, evenly spread, whose outputs count for nothing.
void top_up(std::vector<Visit>& visits, Index tokens) {
  const Index missing = std::min(kLeastExpertTokens - std::ssize(visits), tokens);
  for (Index i = 0; i < missing; ++i) visits.push_back({(2 * i + 1) * tokens / (2 * missing), 0});
}

class LayerPass {
 public:
  LayerPass(Context& ctx, const Config& config, const TensorIndex& tensors, Index layer, std::span<float> stream)
      : ctx_(ctx),
        c_(config),
        tensors_(tensors),
        layer_(layer),
        tokens_(std::ssize(stream) / config.hidden),
        stream_(stream),
        normed_(stream.size()),
        experts_(config.layers[layer].find<RoutedExpertsConfig>()),
        routed_(experts_ ? experts_->count : 0) {}

  std::vector<Importance> run() {
    run_without_experts();
    std::vector<Importance> experts;
    for (Index e = 0; e < std::ssize(routed_); ++e) {
      const Index own = std::ssize(routed_[e]);
      top_up(routed_[e], tokens_);
      experts.push_back(apply_expert(e, routed_[e]));
      experts.back().tokens = own;
    }
    return experts;
  }

 private:
  View host_rows(std::span<float> array, Index first, Index count) const {
    return {array.data() + first * c_.hidden, {count, c_.hidden}};
  }

  // No sequence is long enough for an indexer to drop a key.
  void run_without_experts() {
    const Index most = c_.selected_keys() > 0 ? c_.selected_keys() : tokens_;
    const Index window = std::min({kRowsAtOnce, tokens_, c_.context_limit, most});
    Arena arena{&ctx_};
    Loader loader{tensors_, c_.fp8_block, arena};
    Layer layer{c_, layer_, {}, {.without_experts = true}, {&loader, 1}, Type::f32};
    Allocator allocator{
        {&arena, 1}, {window, window, 1, ceil_div(window, kPageSize), c_.window()}, Type::f32, c_.hidden, false};
    layer.allocate(allocator);
    const Spread here{ctx_};
    const Stream& rows = allocator.streams()[0];

    // Slices of 0, 1, 2, ... are the page table and the length of a single sequence.
    std::vector<std::int32_t> numbers(window + 1);
    std::iota(numbers.begin(), numbers.end(), 0);
    const View counting = arena.take(Type::i32, {window + 1});
    ctx_.upload({numbers.data(), {window + 1}}, counting);
    for (Index first = 0; first < tokens_; first += window) {
      const Index count = std::min(window, tokens_ - first), pages = ceil_div(count, kPageSize);
      const Chunk chunk{count, {counting.slice(0, 0, pages).reshape({1, pages}), counting.slice(0, count, 1)}};
      LaunchStep step{here, allocator.streams(), chunk};
      ctx_.upload(host_rows(stream_, first, count), step.rows(rows.residual));
      // The last block's output joins the stream at the next norm, which overwrites that block's input.
      ctx_.reserve_workspace(ctx_.workspace_for([&] {
        LaunchStep rehearsal = step;
        layer.forward(rehearsal);
      }));
      layer.forward(step);
      ctx_.download(step.rows(rows.normed), host_rows(normed_, first, count));
      step.read(layer.feed_forward.residual.norm);
      ctx_.download(step.rows(rows.residual), host_rows(stream_, first, count));
      if (experts_) note_choices(layer.feed_forward.block->choices, first, count);
    }
  }

  void note_choices(const Choices& choices, Index first_token, Index tokens) {
    const Index k = experts_->a_token, count = tokens * k;
    std::vector<std::int32_t> ids(count);
    std::vector<float> weights(count);
    ctx_.download(choices.experts.slice(0, 0, count), {ids.data(), {count}});
    ctx_.download(choices.weights.slice(0, 0, count), {weights.data(), {count}});
    for (Index i = 0; i < count; ++i) routed_[ids[i]].push_back({first_token + i / k, weights[i]});
  }

  Importance apply_expert(Index expert, std::span<const Visit> visits) {
    Arena arena{&ctx_};
    Loader loader{tensors_, c_.fp8_block, arena};
    const Index hidden = c_.hidden, inner = experts_->inner, most = std::min(kRowsAtOnce, std::ssize(visits));
    const BiasedExperts weights =
        StoredExperts{*experts_, layer_module(c_, loader, Type::f32, layer_), hidden, {expert, 1}}.load()[0];
    const View inputs = arena.take(Type::f32, {most, hidden}), outputs = arena.take(Type::f32, {most, 1, hidden});
    const View inners = arena.take(Type::f32, {most, inner}), zeros = arena.take(Type::i32, {most, 1});
    ctx_.upload({std::vector<std::int32_t>(most).data(), {most, 1}}, zeros);
    std::vector<float> host(most * std::max(hidden, inner));
    std::vector<double> hidden_squares(hidden), inner_squares(inner);
    for (Index first = 0; first < std::ssize(visits); first += most) {
      const Index count = std::min(most, std::ssize(visits) - first);
      const auto used = [&](const View& array) { return array.slice(0, 0, count); };
      for (Index i = 0; i < count; ++i)
        std::copy_n(&normed_[visits[first + i].token * hidden], hidden, &host[i * hidden]);
      add_squares(host.data(), count, hidden_squares);
      ctx_.upload(host_rows(host, 0, count), used(inputs));
      const auto apply = [&] { run_experts(ctx_, used(inputs), used(zeros), weights, used(outputs), used(inners)); };
      ctx_.reserve_workspace(ctx_.workspace_for(apply));
      apply();
      ctx_.download(used(inners), {host.data(), {count, inner}});
      add_squares(host.data(), count, inner_squares);
      ctx_.download(used(outputs), {host.data(), {count, 1, hidden}});
      for (Index i = 0; i < count; ++i) {
        const auto [token, weight] = visits[first + i];
        for (Index c = 0; c < hidden; ++c) stream_[token * hidden + c] += weight * host[i * hidden + c];
      }
    }
    return {mean_squares(hidden_squares, std::ssize(visits)), mean_squares(inner_squares, std::ssize(visits))};
  }

  Context& ctx_;
  const Config& c_;
  const TensorIndex& tensors_;
  Index layer_, tokens_;
  std::span<float> stream_;
  std::vector<float> normed_;  // the experts' input
  const RoutedExpertsConfig* experts_;
  std::vector<std::vector<Visit>> routed_;  // for each expert
};

}  // namespace

std::vector<float> embed_tokens(const Config& config, const TensorIndex& tensors,
                                std::span<const std::int32_t> tokens) {
  const StoredRows table =
      find_rows(tensors, config.fp8_block, embedding_name(config, tensors), {config.vocabulary, config.hidden});
  std::vector<float> stream(tokens.size() * config.hidden);
  for (std::size_t t = 0; t < tokens.size(); ++t) read_values(table.part(tokens[t], 1), &stream[t * config.hidden]);
  return stream;
}

std::vector<Importance> calibrate_layer(Context& ctx, const Config& config, const TensorIndex& tensors, Index layer,
                                        std::span<float> stream) {
  return LayerPass{ctx, config, tensors, layer, stream}.run();
}

}  // namespace ferry::internal
