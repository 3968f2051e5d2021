#include "lib/model/forward.hpp"

#include <ferry/linear.hpp>
#include <ferry/norm.hpp>

#include "lib/model/layer.hpp"
#include "offload/integers.hpp"
#include "offload/text.hpp"
#include "ops/attention/cache_layout.hpp"
#include "ops/elementwise/kernels.hpp"

namespace ferry {
namespace {

void check_formats(const Config& c, const CacheOptions& caches) {
  if (caches.latent == CacheFormat::fp4) fail("Decoder: the latent cache has no FP4 format");
  if (caches.latent == CacheFormat::fp8 &&
      (c.latent_rank != packed::kRank || c.latent_rank + c.rotary_width != packed::kWidth))
    fail("Decoder: an FP8 cache needs kv_lora_rank 512 and qk_rope_head_dim 64, but the model has {} and {}",
         c.latent_rank, c.rotary_width);
  if ((caches.keys != CacheFormat::wide || caches.hadamard) && c.indexer_keys > 0 && c.indexer_width != packed::kBlock)
    fail("Decoder: packed or rotated keys need index_head_dim 128, but the model has {}", c.indexer_width);
}

View take_cache(Arena& arena, CacheFormat format, Type wide, Index pages, Index width) {
  if (format == CacheFormat::wide) return arena.take(wide, {pages, kPageSize, width});
  if (width == packed::kWidth) return arena.take(Type::e4m3, {pages, kPageSize, packed::kLatentBytes});
  const bool fp4 = format == CacheFormat::fp4;
  return arena.take(fp4 ? Type::e2m1x2 : Type::e4m3,
                    {pages, kPageSize, packed::key_bytes(fp4 ? CacheKind::keys_fp4 : CacheKind::keys_fp8) + 4});
}

}  // namespace

// Between calls, `normed` is the next block's input.
class Model::Pass {
 public:
  Pass(const Model& model, Context& ctx, const Chunk& chunk)
      : residual(model.activations_.residual.slice(0, 0, chunk.tokens)),
        normed(model.activations_.normed.slice(0, 0, chunk.tokens)),
        model_(model),
        c_(model.config_),
        ctx_(ctx),
        chunk_(chunk),
        delta_(model.activations_.delta.slice(0, 0, chunk.tokens)) {}

  // The keys' up-projection goes on the queries and the values' on the result, so the cache is never expanded.
  void fill_caches(const Layer& layer) const {
    const AttentionWeights& w = layer.weights.attention;
    const auto project = [&](const View& x, const std::vector<Weights>& matrices, const View& outputs) {
      Layer::for_each_matrix(matrices, outputs,
                             [&](const Weights& matrix, const View& out) { linear(ctx_, x, matrix, out); });
    };
    project(normed, w.from_input, layer.from_input);
    if (c_.query_rank > 0)
      rms_norm(ctx_, layer.query_latent, w.query_gain, model_.latent_norm_eps_, layer.query_latent);
    project(layer.query_latent, w.from_query_latent, layer.from_query_latent);
    batched_linear(ctx_, layer.plain_queries.transpose(0, 1), w.key_up, layer.absorbed.transpose(0, 1));
    if (layer.indexer && layer.selection)
      linear(ctx_, normed, layer.weights.indexer.head_weights, layer.indexer_weights);
    ferry::attend(ctx_, layer.attention, layer.indexer, chunk_.batch, layer.selection, layer.attended);
  }

  void attend(const Layer& layer) const {
    const AttentionWeights& w = layer.weights.attention;
    fill_caches(layer);
    batched_linear(ctx_, layer.attended.transpose(0, 1), w.value_up, layer.values.transpose(0, 1));
    linear(ctx_, layer.joined_values(), w.out, delta_);
    add_rms_norm(ctx_, delta_, residual, layer.weights.mlp_gain, c_.norm_eps, normed);
  }

  // Ends with the norm that follows the layer, and if that is a `last` one, with the MTP layer's too. Gives the ids of
  // its experts.
  View feed_forward(const Layer& layer, const ConstView& gain, bool last) const {
    const LayerWeights& w = layer.weights;
    const Activations& a = model_.activations_;
    const Index each = c_.experts_a_token + w.shared_in_stack;
    const View ids = layer.choices(a.expert_ids, each), weights = layer.choices(a.expert_weights, each);
    const View outputs = layer.choices(a.expert_outputs, each), addend = w.mlp.gate.values ? delta_ : View{};
    if (addend) mlp(ctx_, normed, w.mlp, delta_);
    if (layer.has_experts()) moe(ctx_, normed, w.router, layer.routing, w.experts, ids, weights, outputs);
    if (const auto& mtp = model_.weights_.mtp; last && mtp) {
      if (layer.has_experts()) weighted_sum(ctx_, outputs, weights, addend, delta_);
      add_rms_norm_twice(ctx_, delta_, residual, gain, mtp->state_gain, c_.norm_eps, normed,
                         model_.mtp_states(chunk_.tokens));
    } else if (layer.has_experts()) {
      sum_rms_norm(ctx_, outputs, weights, addend, residual, gain, c_.norm_eps, normed);
    } else {
      add_rms_norm(ctx_, delta_, residual, gain, c_.norm_eps, normed);
    }
    return ids;
  }

  Layer start_mtp() const {
    const MtpWeights& w = model_.mtp();
    eh_proj(ctx_, model_.activations_.joined.slice(0, 0, chunk_.tokens), w.projection, w.layer.attention_gain,
            c_.norm_eps, residual, normed);
    return {model_, model_.weights_.layers.size(), chunk_};
  }

  View residual, normed;

 private:
  const Model& model_;
  const Config& c_;
  Context& ctx_;
  const Chunk& chunk_;
  View delta_;
};

Model::Model(const Config& config, ModelWeights weights, const DecoderOptions& options, Capacity capacity, Arena& arena)
    : config_(config),
      weights_(std::move(weights)),
      latent_norm_eps_(options.latent_norm_eps),
      hadamard_(options.caches.hadamard) {
  const Config& c = config;
  const Type type = options.type;
  check_formats(c, options.caches);
  const Index n = capacity.chunk, key_width = c.latent_rank + c.rotary_width;
  Index choices = 0;
  const auto add_layer = [&](const LayerWeights& layer) {
    caches_.push_back({take_cache(arena, options.caches.latent, type, capacity.pages, key_width),
                       layer.indexer.key_gain
                           ? take_cache(arena, options.caches.keys, type, capacity.pages, c.indexer_width)
                           : View{}});
    choices = greater(choices, n * (c.experts_a_token + layer.shared_in_stack));
  };
  for (const LayerWeights& layer : weights_.layers) add_layer(layer);
  if (weights_.mtp) add_layer(weights_.mtp->layer);

  const bool selects = selects_keys(c, capacity.longest) || (weights_.mtp && c.drafts_share_keys);
  const Index queries = c.heads * (c.plain_width + c.rotary_width);
  const Index first = (c.query_rank > 0 ? c.query_rank : queries) + key_width + c.indexer_width;
  const Index second = c.query_rank > 0 ? queries + c.indexer_heads * c.indexer_width : 0;
  activations_ = {.residual = arena.take(type, {n, c.hidden}),
                  .normed = arena.take(type, {n, c.hidden}),
                  .delta = arena.take(type, {n, c.hidden}),
                  .joined = arena.take(type, {weights_.mtp ? n : 0, 2 * c.hidden}),
                  .from_input = arena.take(type, {n, round_up(first, 8)}),
                  .from_query_latent = arena.take(type, {n, round_up(second, 8)}),
                  .absorbed = arena.take(type, {n, c.heads, key_width}),
                  .attended = arena.take(type, {n, c.heads, c.latent_rank}),
                  .values = arena.take(type, {n, c.heads, c.value_width}),
                  .indexer_weights = arena.take(Type::f32, {n, c.indexer_heads}),
                  .selection = arena.take(Type::i32, {n, selects ? c.indexer_keys : 0}),
                  .expert_ids = arena.take(Type::i32, {choices}),
                  .expert_weights = arena.take(Type::f32, {choices}),
                  .expert_outputs = arena.take(type, {choices, c.hidden})};
}

void Model::embed(Context& ctx, const ConstView& ids) const {
  look_up(ctx, ids, {weights_.embedding, activations_.residual.slice(0, 0, ids.size())});
}

ConstView Model::forward(Context& ctx, const Chunk& chunk, const RoutingObserver& observer) const {
  const Pass pass{*this, ctx, chunk};
  const std::vector<LayerWeights>& layers = weights_.layers;
  rms_norm(ctx, pass.residual, layers[0].attention_gain, config_.norm_eps, pass.normed);
  for (std::size_t l = 0; l < layers.size(); ++l) {
    const Layer layer{*this, l, chunk};
    const bool last = l + 1 == layers.size();
    pass.attend(layer);
    const View ids = pass.feed_forward(layer, last ? weights_.final_gain : layers[l + 1].attention_gain, last);
    if (layer.has_experts() && observer) observer(Index(l), ids);
  }
  return pass.normed;
}

Embedding Model::embedding(Index tokens) const {
  const View residual = activations_.residual.slice(0, 0, tokens);
  if (!weights_.mtp) return {weights_.embedding, residual};
  return {weights_.embedding, residual, weights_.mtp->embedding_gain, config_.norm_eps,
          activations_.joined.slice(0, 0, tokens).slice(1, 0, config_.hidden)};
}

void Model::choose(Context& ctx, const Choice& choice) const {
  const Index tokens = choice.ids.size();
  head_sample(ctx, activations_.normed.slice(0, 0, tokens), weights_.head, choice.sampling, choice.counters,
              choice.logits, choice.ids, embedding(tokens));
}

void Model::embed_for_mtp(Context& ctx, const ConstView& ids) const { look_up(ctx, ids, embedding(ids.size())); }

void Model::fill_mtp(Context& ctx, const Chunk& chunk) const {
  const Pass pass{*this, ctx, chunk};
  pass.fill_caches(pass.start_mtp());
}

void Model::draft(Context& ctx, Chunk chunk, bool first) const {
  chunk.selects |= config_.drafts_share_keys;
  const Pass pass{*this, ctx, chunk};
  Layer layer = pass.start_mtp();
  if (config_.drafts_share_keys && !first) layer.indexer.reset();
  pass.attend(layer);
  pass.feed_forward(layer, mtp().final_gain, true);
}

void Model::run_up_to_mlp(Context& ctx, const Chunk& chunk, const View& residual, const View& normed) const {
  Pass pass{*this, ctx, chunk};
  pass.residual = residual, pass.normed = normed;
  rms_norm(ctx, residual, weights_.layers[0].attention_gain, config_.norm_eps, normed);
  pass.attend({*this, 0, chunk});
}

}  // namespace ferry
