// The arrays that one layer works on for one chunk, whichever way it runs.
#pragma once

#include <cmath>
#include <utility>

#include "lib/model/forward.hpp"
#include "ops/attention/multi_head.hpp"

namespace ferry {

class Model::Layer {
 public:
  Layer(const Model& model, std::size_t index, const Chunk& chunk)
      : index(Index(index)), weights(model.layer(index)), chosen(model.choices(index)), tokens_(chunk.tokens) {
    const Config& c = model.config_;
    routing = c.routing, routing.bias = weights.router_bias, routing.shared = weights.shared_in_stack;
    const Index heads = model.weights_.heads, key_heads = model.weights_.key_heads, rank = c.latent_rank;
    if (heads == 0) return;
    const Activations& a = model.activations(weights.site);
    const Rope rotation{weights.attention.frequencies, c.pairing, c.rope_magnitude};
    values = rows(a.values);
    Columns first{from_input = rows(a.from_input)}, second{from_query_latent = rows(a.from_query_latent)};
    if (key_heads > 0) {
      grouped = {first.take(heads + 2 * key_heads, c.value_width),
                 rows(a.absorbed),
                 rotation,
                 c.softmax_scale,
                 model.caches_[index].latent,
                 model.caches_[index].indexer};
      return;
    }
    query_latent = first.take(c.query_rank);
    const View queries = (c.query_rank > 0 ? second : first).take(heads, c.plain_width + c.rotary_width);
    plain_queries = queries.slice(2, 0, c.plain_width);
    attention = {.q = rows(a.absorbed),
                 .q_rotary = queries.slice(2, c.plain_width, c.rotary_width),
                 .keys = first.take(rank + c.rotary_width),
                 .gain = weights.attention.latent_gain,
                 .eps = model.latent_norm_eps_,
                 .rotation = rotation,
                 .scale = c.softmax_scale,
                 .cache = model.caches_[index].latent};
    absorbed = attention.q.slice(2, 0, rank), attended = rows(a.attended);
    // All layers number their pages alike, so the slots left in `selection` serve the layers that share an indexer.
    if (chunk.selects) selection = rows(chosen.keys);
    if (weights.indexer.key_gain)
      indexer = {.q = second.take(c.indexer_heads, c.indexer_width),
                 .weights = indexer_weights = rows(a.indexer_weights),
                 .keys = first.take(c.indexer_width),
                 .gain = weights.indexer.key_gain,
                 .bias = weights.indexer.key_bias,
                 .eps = kIndexerNormEps,
                 .pairing = c.indexer_pairing,
                 .hadamard = model.hadamard_,
                 .scale = float(1 / std::sqrt(double(c.indexer_heads * c.indexer_width))),
                 .cache = model.caches_[index].indexer};
  }

  bool has_heads() const { return bool{values}; }
  bool has_experts() const { return bool{weights.router.values}; }
  View rows(const View& activation) const { return activation.slice(0, 0, tokens_); }
  View joined_values() const { return values.reshape({tokens_, values.extent(1) * values.extent(2)}); }

  /// As [tokens, each, ...].
  View choices(const View& activation, Index each) const {
    const View used = activation.slice(0, 0, tokens_ * each);
    return used.rank() == 1 ? used.reshape({tokens_, each}) : used.reshape({tokens_, each, used.extent(1)});
  }

  /// Calls `visit(matrix, its columns of outputs)` for the matrices of a joined projection.
  template <class Visit>
  static void for_each_matrix(const std::vector<Weights>& matrices, const View& outputs, Visit visit) {
    Columns columns{outputs};
    for (const Weights& matrix : matrices) visit(matrix, columns.take(matrix.values.extent(0)));
  }

  Index index;
  const LayerWeights& weights;
  Choices chosen;
  View from_input, from_query_latent, query_latent, plain_queries, absorbed, attended, values;
  View indexer_weights, selection;
  Attention attention;
  std::optional<GroupedAttention> grouped;  // in its place
  std::optional<Indexer> indexer;
  Routing routing;

 private:
  static constexpr float kIndexerNormEps = 1e-6f;

  // Hands out the columns of a joined projection's output, from the left.
  class Columns {
   public:
    explicit Columns(View all) : all_(all) {}

    View take(Index count) { return all_.slice(1, std::exchange(next_, next_ + count), count); }
    View take(Index heads, Index width) {
      return {take(heads * width).data(), all_.type(), {all_.extent(0), heads, width}, {all_.stride(0), width, 1}};
    }

   private:
    View all_;
    Index next_ = 0;
  };

  Index tokens_;
};

}  // namespace ferry
