#include "lib/model/forward.hpp"

#include <ferry/linear.hpp>

#include <algorithm>

#include "lib/model/pass.hpp"
#include "offload/integers.hpp"
#include "offload/text.hpp"
#include "ops/common/cache_layout.hpp"
#include "ops/norm/kernels.hpp"

namespace ferry {
namespace {

void check_formats(const Config& c, const CacheOptions& caches) {
  if (caches.latent == CacheFormat::fp4) fail("Decoder: the latent cache has no FP4 format");
  if (caches.latent == CacheFormat::fp8 && c.key_heads > 0) fail("Decoder: a {} model has no FP8 cache", c.model_type);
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

Model::Model(const Config& config, ModelWeights weights, const DecoderOptions& options, Capacity capacity,
             const Spread& spread, std::span<Arena> arenas)
    : config_(config),
      spread_(spread),
      weights_(std::move(weights)),
      type_(activation_type(options, spread.context(0))),
      latent_norm_eps_(options.latent_norm_eps.value_or(config.latent_norm_eps)),
      hadamard_(options.caches.hadamard) {
  const Config& c = config;
  check_formats(c, options.caches);
  const Index grouped_width = weights_.key_heads * c.value_width, pages = weights_.heads > 0 ? capacity.pages : 0;
  std::vector<bool> used(arenas.size());
  for (std::size_t l = 0; l < weights_.layers.size() + bool{weights_.mtp}; ++l) {
    const LayerWeights& w = layer(l);
    const auto take = [&](CacheFormat format, Index width) {
      return take_cache(arenas[w.site], format, type_, pages, width);
    };
    if (c.key_heads > 0) {
      caches_.push_back({take(CacheFormat::wide, grouped_width), take(CacheFormat::wide, grouped_width)});
    } else {
      caches_.push_back({take(options.caches.latent, c.latent_rank + c.rotary_width),
                         w.indexer.key_gain ? take(options.caches.keys, c.indexer_width) : View{}});
    }
    used[w.site] = true;
    if (w.spilled_experts.gate.values) used.back() = true;
  }
  is_spread_ = spread.group() || std::count(used.begin() + 1, used.end(), true) > 0;
  for (std::size_t site = 0; site < arenas.size(); ++site)
    activations_.push_back(site == 0 || used[site] ? take_activations(arenas[site], type_, capacity, options.sequences)
                                                   : Activations{});
}

Model::Activations Model::take_activations(Arena& arena, Type type, Capacity capacity, Index sequences) const {
  const Config& c = config_;
  const Index n = capacity.chunk, heads = weights_.heads, key_heads = weights_.key_heads;
  const bool selects = selects_keys(c, capacity.longest) || (weights_.mtp && c.drafts_share_keys);
  const bool splits = spread_.group() || spread_.sites() > 1;
  const Index key_width = c.latent_rank + c.rotary_width, queries = heads * (c.plain_width + c.rotary_width);
  const Index keys = c.key_heads > 0 ? 2 * key_heads * c.value_width : key_width + c.indexer_width;
  const Index first = (c.query_rank > 0 ? c.query_rank : queries) + keys;
  const Index second = c.query_rank > 0 ? queries + c.indexer_heads * c.indexer_width : 0;
  const Index choices = n * (c.experts_a_token + (c.shared_experts == 1));
  const Index description = 1 + lesser(sequences, n) * (2 + ceil_div(capacity.longest, kPageSize));
  const View ones = arena.take(Type::f32, {spread_.group() ? n : 0, 1});
  if (Context* ctx = arena.context()) ctx->upload({std::vector<float>(ones.size(), 1).data(), ones.extents()}, ones);
  return {.residual = arena.take(type, {n, c.hidden}),
          .normed = arena.take(type, {n, c.hidden}),
          .delta = arena.take(type, {n, c.hidden}),
          .joined = arena.take(type, {weights_.mtp ? n : 0, 2 * c.hidden}),
          .from_input = arena.take(type, {n, round_up(first, 8)}),
          .from_query_latent = arena.take(type, {n, round_up(second, 8)}),
          .absorbed = arena.take(type, {n, heads + key_heads, key_width}),
          .attended = arena.take(type, {n, heads, c.latent_rank}),
          .values = arena.take(type, {n, heads, c.value_width}),
          .indexer_weights = arena.take(Type::f32, {n, c.indexer_heads}),
          .selection = arena.take(Type::i32, {n, selects ? c.indexer_keys : 0}),
          .expert_ids = arena.take(Type::i32, {choices}),
          .expert_weights = arena.take(Type::f32, {choices}),
          .expert_outputs = arena.take(type, {choices, c.hidden}),
          .router_logits = arena.take(Type::f32, {splits ? n : 0, c.experts}),
          .stack_ids = arena.take(Type::i32, {splits ? choices : 0}),
          .ones = ones,
          .partial = arena.take(Type::f32, {spread_.group() ? n : 0, c.hidden}),
          .description = arena.take(Type::i32, {spread_.sites() > 1 ? description : 0})};
}

Model::Choices Model::choices(std::size_t index) const {
  if (!probe.kept.empty()) return probe.kept[index];
  const Activations& a = activations(layer(index).site);
  return {a.selection, a.expert_ids, a.expert_weights};
}

void Model::embed(Context& ctx, const ConstView& ids) const {
  look_up(ctx, ids, {weights_.embedding, activations().residual.slice(0, 0, ids.size())});
}

ConstView Model::forward(Context& ctx, const Chunk& chunk, const RoutingObserver& observer) const {
  Pass pass{*this, ctx, chunk};
  pass.start();
  const std::vector<LayerWeights>& layers = weights_.layers;
  for (std::size_t l = 0; l < layers.size(); ++l) {
    const Layer layer = pass.layer(l);
    pass.attend(layer);
    pass.feed_forward(layer, l + 1 < layers.size() ? &layers[l + 1] : nullptr, weights_.final_gain,
                      [&](Context& where, const ConstView& ids) {
                        if (observer) observer(Index(l), where, ids);
                      });
  }
  return pass.normed;
}

Embedding Model::embedding(Index tokens) const {
  const View residual = activations().residual.slice(0, 0, tokens);
  if (!weights_.mtp) return {weights_.embedding, residual};
  return {weights_.embedding, residual, weights_.mtp->embedding_gain, config_.norm_eps,
          activations().joined.slice(0, 0, tokens).slice(1, 0, config_.hidden)};
}

void Model::choose(Context& ctx, const Choice& choice) const {
  const Index tokens = choice.ids.size();
  linear(ctx, activations().normed.slice(0, 0, tokens), weights_.head, choice.logits);
  sample(ctx, choice.draw());
  look_up(ctx, choice.ids, embedding(tokens));
}

void Model::embed_for_mtp(Context& ctx, const ConstView& ids) const { look_up(ctx, ids, embedding(ids.size())); }

void Model::fill_mtp(Context& ctx, const Chunk& chunk) const {
  Pass pass{*this, ctx, chunk};
  pass.fill_caches(pass.start_mtp());
}

void Model::draft(Context& ctx, Chunk chunk, bool first) const {
  chunk.selects |= config_.drafts_share_keys;
  Pass pass{*this, ctx, chunk};
  Layer layer = pass.start_mtp();
  if (config_.drafts_share_keys && !first) layer.indexer.reset();
  pass.attend(layer);
  pass.feed_forward(layer, nullptr, mtp().final_gain);
}

void Model::run_up_to_mlp(Context& ctx, const Chunk& chunk, const View& residual, const View& normed) const {
  Pass pass{*this, ctx, chunk};
  pass.residual = residual, pass.normed = normed;
  pass.start();
  pass.attend(pass.layer(0));
}

}  // namespace ferry
