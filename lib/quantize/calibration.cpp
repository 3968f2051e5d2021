#include "lib/quantize/calibration.hpp"

#include <ferry/decoder.hpp>
#include <ferry/elementwise.hpp>
#include <ferry/linear.hpp>

#include <algorithm>
#include <numeric>

#include "lib/model/forward.hpp"
#include "offload/integers.hpp"

namespace ferry::internal {
namespace {

constexpr Index kRowsAtOnce = 512;

// A token that an MLP is run on, and the weight of the output in the token's stream.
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
        routed_(config.layers[layer].has_experts ? config.experts : 0) {}

  std::vector<Importance> run() {
    attend_and_route();
    if (routed_.empty() || c_.shared_experts > 0) {
      std::vector<Visit> all(tokens_);
      for (Index t = 0; t < tokens_; ++t) all[t] = {t, 1};
      apply_mlp(std::nullopt, all);
    }
    std::vector<Importance> experts;
    for (Index e = 0; e < std::ssize(routed_); ++e) {
      const Index own = std::ssize(routed_[e]);
      top_up(routed_[e], tokens_);
      experts.push_back(apply_mlp(e, routed_[e]));
      experts.back().tokens = own;
    }
    return experts;
  }

 private:
  View host_rows(std::span<float> array, Index first, Index count) const {
    return {array.data() + first * c_.hidden, {count, c_.hidden}};
  }

  // No sequence is long enough for an indexer to drop a key, so the layer is run without one.
  void attend_and_route() {
    const Index window =
        std::min({kRowsAtOnce, tokens_, c_.context_limit, c_.indexer_keys > 0 ? c_.indexer_keys : tokens_});
    Config alone = c_;
    alone.layers = {{false, KeyChoice::all}};
    alone.indexer_heads = alone.indexer_width = alone.indexer_keys = 0;
    Arena arena{&ctx_};
    Loader loader{tensors_, c_.fp8_block, arena};
    const ModelWeights weights = load_up_to_mlp(loader, c_, layer_);
    const Index pages = ceil_div(window, kPageSize);
    const Spread here{ctx_};
    const Model model{alone, weights, {.type = Type::f32}, {window, window, pages}, here, {&arena, 1}};

    // Slices of 0, 1, 2, ... are the page table and the length of a single sequence.
    std::vector<std::int32_t> numbers(window + 1);
    std::iota(numbers.begin(), numbers.end(), 0);
    const View counting = arena.take(Type::i32, {window + 1}), starts = arena.take(Type::i32, {2});
    ctx_.upload({numbers.data(), {window + 1}}, counting);
    const View residuals = arena.take(Type::f32, {window, c_.hidden}),
               inputs = arena.take(Type::f32, {window, c_.hidden});
    for (Index first = 0; first < tokens_; first += window) {
      const Index count = std::min(window, tokens_ - first), used = ceil_div(count, kPageSize);
      const std::int32_t bounds[] = {0, std::int32_t(count)};
      ctx_.upload({bounds, {2}}, starts);
      const View residual = residuals.slice(0, 0, count), normed = inputs.slice(0, 0, count);
      const Chunk chunk{.tokens = count,
                        .batch = {counting.slice(0, 0, used).reshape({1, used}), counting.slice(0, count, 1), starts}};
      ctx_.upload(host_rows(stream_, first, count), residual);
      run_calls([&] { model.run_up_to_mlp(ctx_, chunk, residual, normed); });
      ctx_.download(residual, host_rows(stream_, first, count));
      ctx_.download(normed, host_rows(normed_, first, count));
      if (!routed_.empty()) choose_experts(weights.layers[0], normed, first);
    }
  }

  void choose_experts(const LayerWeights& layer, const View& x, Index first_token) {
    const Index count = x.extent(0), k = c_.experts_a_token;
    const Buffer logits{ctx_, Type::f32, {count, c_.experts}};
    const Buffer ids{ctx_, Type::i32, {count, k}}, weights{ctx_, Type::f32, {count, k}};
    Routing routing = c_.routing;
    routing.bias = layer.router_bias;
    run_calls([&] {
      linear(ctx_, x, layer.router, logits);
      route(ctx_, logits, routing, ids, weights);
    });
    std::vector<std::int32_t> chosen(count * k);
    std::vector<float> mix(count * k);
    ctx_.download(ids, {chosen.data(), {count, k}});
    ctx_.download(weights, {mix.data(), {count, k}});
    for (Index i = 0; i < count * k; ++i) routed_[chosen[i]].push_back({first_token + i / k, mix[i]});
  }

  // An expert, or else the dense or shared MLP.
  Importance apply_mlp(std::optional<Index> expert, std::span<const Visit> visits) {
    Arena arena{&ctx_};
    Loader loader{tensors_, c_.fp8_block, arena};
    const Mlp mlp = load_one_mlp(loader, c_, layer_, expert);
    const Index hidden = c_.hidden, inner = mlp.gate.values.extent(0), most = std::min(kRowsAtOnce, std::ssize(visits));
    const View wide = arena.take(Type::f32, {most, hidden}), narrow = arena.take(Type::f32, {2, most, inner});
    std::vector<float> host(most * std::max(hidden, inner));
    std::vector<double> hidden_squares(hidden), inner_squares(inner);
    for (Index first = 0; first < std::ssize(visits); first += most) {
      const Index count = std::min(most, std::ssize(visits) - first);
      const View x = wide.slice(0, 0, count), gate = narrow[0].slice(0, 0, count), up = narrow[1].slice(0, 0, count);
      for (Index i = 0; i < count; ++i)
        std::copy_n(&normed_[visits[first + i].token * hidden], hidden, &host[i * hidden]);
      add_squares(host.data(), count, hidden_squares);
      ctx_.upload(host_rows(host, 0, count), x);
      run_calls([&] {
        linear(ctx_, x, mlp.gate, gate);
        linear(ctx_, x, mlp.up, up);
        swiglu(ctx_, gate, up, gate);
        linear(ctx_, gate, mlp.down, x);
      });
      ctx_.download(gate, {host.data(), gate.extents()});
      add_squares(host.data(), count, inner_squares);
      ctx_.download(x, host_rows(host, 0, count));
      for (Index i = 0; i < count; ++i) {
        const auto [token, weight] = visits[first + i];
        for (Index c = 0; c < hidden; ++c) stream_[token * hidden + c] += weight * host[i * hidden + c];
      }
    }
    return {mean_squares(hidden_squares, std::ssize(visits)), mean_squares(inner_squares, std::ssize(visits))};
  }

  void run_calls(const std::function<void()>& calls) {
    ctx_.reserve_workspace(ctx_.workspace_for(calls));
    calls();
  }

  Context& ctx_;
  const Config& c_;
  const TensorIndex& tensors_;
  Index layer_, tokens_;
  std::span<float> stream_;
  std::vector<float> normed_;               // the MLPs' input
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
