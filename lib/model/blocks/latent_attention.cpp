// Always in the absorbed form: the keys' up-projection goes on the queries and the values' on the result, so the cache
// holds only the latent.
#include "lib/model/blocks/latent_attention.hpp"

#include <cmath>

#include "lib/model/blocks/caches.hpp"
#include "lib/model/blocks/joined.hpp"
#include "offload/text.hpp"
#include "ops/common/cache_layout.hpp"

namespace ferry {
namespace {

// Ranks share the heads. Each that has any holds the whole cache.
class LatentAttention final : public LayerBlock {
 public:
  LatentAttention(const LatentAttentionConfig& config, const LayerSource& source)
      : c_(config),
        formats_(source.options.caches),
        eps_(source.options.latent_norm_eps.value_or(c_.latent_norm_eps)),
        always_selects_(source.options.drafts > 0 && source.model.drafts_share_keys),
        heads_(source.placement.share(c_.heads)) {
    check_caches(formats_, c_.latent_rank == packed::kRank && c_.latent_rank + c_.rope.width == packed::kWidth,
                 "kv_lora_rank 512 and qk_rope_head_dim 64", fmt::format("{} and {}", c_.latent_rank, c_.rope.width),
                 c_.indexer);
    if (heads_.count > 0) load((source.module / "self_attn").as(Component::attention), source.model.hidden);
  }

  void allocate(Allocator& allocator, Index site) override {
    const Index n = allocator.capacity.chunk, heads = heads_.count, key_width = c_.latent_rank + c_.rope.width;
    if (heads == 0) return;
    const IndexerConfig& x = c_.indexer;
    const Index queries = heads * (c_.plain_width + c_.rope.width);
    const Index first = (c_.query_rank > 0 ? c_.query_rank : queries) + key_width + x.width;
    const Index second = c_.query_rank > 0 ? queries + x.heads * x.width : 0;
    const bool selects = always_selects_ || allocator.capacity.longest > x.keys;
    projected_ = allocator.scratch(site, "q_a and kv_a", allocator.type, {n, round_up(first, 8)});
    queries_ = allocator.scratch(site, "q_b", allocator.type, {n, round_up(second, 8)});
    absorbed_ = allocator.scratch(site, "absorbed", allocator.type, {n, heads, key_width});
    attended_ = allocator.scratch(site, "attended", allocator.type, {n, heads, c_.latent_rank});
    values_ = allocator.scratch(site, "values", allocator.type, {n, heads, c_.value_width});
    head_weights_ = allocator.scratch(site, "head weights", Type::f32, {n, x.heads});
    choices.keys = allocator.scratch(site, "selection", Type::i32, {n, selects ? x.keys : 0});
    cache_ = formats_.latent == CacheFormat::wide ? allocator.cache(site, allocator.type, key_width)
                                                  : allocator.cache(site, Type::e4m3, packed::kLatentBytes);
    if (c_.own_indexer) indexer_cache_ = take_indexer_cache(allocator, site, formats_.keys, x.width);
  }

  void write_caches(Step& step, const Input& x) const override {
    if (heads_.count > 0) attend(step, x, {});
  }

  void forward(Step& step, const Input& x) const override {
    if (heads_.count == 0) return;
    attend(step, x, step.rows(attended_));
    const View values = step.rows(values_);
    step.product("value_up", {step.rows(attended_)}, value_up_, values);
    step.add_product("o_proj", values.reshape({values.extent(0), heads_.count * c_.value_width}), out_);
  }

 private:
  static constexpr float kIndexerNormEps = 1e-6f;

  // As `Step::attend`.
  void attend(Step& step, const Input& x, const View& out) const {
    const bool indexes = c_.own_indexer && !step.chunk().keeps_selection;
    // All layers number their pages alike, so the slots in a selection serve the layers that share an indexer.
    const View selection = out && step.chunk().selects ? step.rows(choices.keys) : View{};
    Columns first = joined_product(step, "q_a and kv_a", x, from_input_, projected_), second{step.rows(queries_)};
    if (indexes && selection) step.product("weights_proj", x, weights_proj_, step.rows(head_weights_), Room::spare);
    if (const View latent = first.take(c_.query_rank); out && c_.query_rank > 0)
      joined_product(step, "q_b", step.normed(latent, {query_gain_, eps_}), from_query_latent_, queries_,
                     indexes && selection ? c_.indexer.heads * c_.indexer.width : 0);

    const View queries = (c_.query_rank > 0 ? second : first).take(heads_.count, c_.plain_width + c_.rope.width);
    const Attention attention{.q = step.rows(absorbed_),
                              .q_rotary = queries.slice(2, c_.plain_width, c_.rope.width),
                              .keys = first.take(c_.latent_rank + c_.rope.width),
                              .gain = latent_gain_,
                              .eps = eps_,
                              .rotation = rope_,
                              .scale = c_.softmax_scale,
                              .cache = cache_};
    std::optional<Indexer> indexer;
    if (indexes)
      indexer = {.q = second.take(c_.indexer.heads, c_.indexer.width),
                 .weights = step.rows(head_weights_),
                 .keys = first.take(c_.indexer.width),
                 .gain = key_gain_,
                 .bias = key_bias_,
                 .eps = kIndexerNormEps,
                 .pairing = c_.indexer.pairing,
                 .hadamard = formats_.hadamard,
                 .scale = float(1 / std::sqrt(double(c_.indexer.heads * c_.indexer.width))),
                 .cache = indexer_cache_};
    step.attend(attention, indexer, selection, out, [&] {
      step.product("key_up", {queries.slice(2, 0, c_.plain_width)}, key_up_, attention.q.slice(2, 0, c_.latent_rank));
    });
  }

  void load(const Module& module, Index hidden) {
    const Module indexer = (module / "indexer").as(Component::indexer);
    const Index query_width = c_.plain_width + c_.rope.width;
    std::vector<StoredRows> first, second;
    rope_ = load_rope(c_.rope, module.loader);
    if (c_.query_rank > 0) {
      first.push_back(module.find("q_a_proj", c_.query_rank, hidden));
      query_gain_ = module.gain("q_a_layernorm", c_.query_rank);
      second.push_back(module.find_heads("q_b_proj", heads_, c_.heads, query_width, c_.query_rank));
    } else {
      first.push_back(module.find_heads("q_proj", heads_, c_.heads, query_width, hidden));
    }
    first.push_back(module.find("kv_a_proj_with_mqa", c_.latent_rank + c_.rope.width, hidden));
    if (c_.own_indexer) {
      first.push_back(indexer.find("wk", c_.indexer.width, hidden));
      second.push_back(indexer.find("wq_b", c_.indexer.heads * c_.indexer.width, c_.query_rank));
    }
    from_input_ = module.loader.join(first, module.type);
    from_query_latent_ = module.loader.join(second, module.type);
    latent_gain_ = module.gain("kv_a_layernorm", c_.latent_rank);
    load_up_projections(module);
    out_ = module.matrix(module.find("o_proj", hidden, c_.heads * c_.value_width)
                             .with_columns(heads_.first * c_.value_width, heads_.count * c_.value_width));
    if (!c_.own_indexer) return;
    weights_proj_ = indexer.exact_matrix("weights_proj", c_.indexer.heads, hidden);
    key_gain_ = indexer.gain("k_norm", c_.indexer.width);
    key_bias_ = indexer.bias("k_norm.bias", c_.indexer.width, module.type);
  }

  // As GGUF has them.
  Weights load_split(const Module& module, Index rows, Index columns) const {
    std::vector parts(heads_.count, module.tensor("weight", {c_.heads, rows, columns}, Form::matrix));
    for (Index head = 0; head < heads_.count; ++head) parts[head].matrix = heads_.first + head;
    return module.loader.load(parts, module.type);
  }

  // FP8 blocks straddle heads, and the border of keys and values, so this matrix is widened before it is split.
  void load_up_projections(const Module& module) {
    const Index keys = c_.plain_width, values = c_.value_width, rank = c_.latent_rank;
    if (module.has("k_b_proj.weight")) {
      key_up_ = load_split(module / "k_b_proj", rank, keys), value_up_ = load_split(module / "v_b_proj", values, rank);
      return;
    }
    StoredRows rows = module.find_heads("kv_b_proj", heads_, c_.heads, keys + values, rank);
    const View key_up = module.loader.take(rows, module.wide_type(rows), {heads_.count, rank, keys}).first;
    const View value_up = module.loader.take(rows, key_up.type(), {heads_.count, values, rank}).first;
    key_up_ = {key_up}, value_up_ = {value_up};
    if (!module.loader.loading()) return;

    rows.rows = keys + values;
    std::vector<float> transposed(rank * keys);
    for (Index head = 0; head < heads_.count; ++head) {
      rows.first_row = (heads_.first + head) * rows.rows;
      const std::vector<float> block = module.loader.read(rows);
      for (Index r = 0; r < rank; ++r)
        for (Index k = 0; k < keys; ++k) transposed[r * keys + k] = block[k * rank + r];
      module.loader.store(transposed, key_up[head]);
      module.loader.store(std::span{block}.subspan(keys * rank), value_up[head]);
    }
  }

  LatentAttentionConfig c_;
  CacheOptions formats_;
  float eps_;
  bool always_selects_;
  Run heads_;

  std::vector<Weights> from_input_;         // the query latent (or the queries), the latent, the indexer's key
  std::vector<Weights> from_query_latent_;  // the queries, the indexer's queries
  Weights key_up_;                          // [heads, latent rank, plain width]: transposed, for the queries
  Weights value_up_;                        // [heads, value width, latent rank]
  Weights out_, weights_proj_;
  ConstView query_gain_, latent_gain_, key_gain_, key_bias_;
  Rope rope_;

  View cache_, indexer_cache_;
  View projected_, queries_, absorbed_, attended_, values_, head_weights_;
};

}  // namespace

std::unique_ptr<LayerBlock> load_block(const LatentAttentionConfig& config, const LayerSource& source) {
  return std::make_unique<LatentAttention>(config, source);
}

}  // namespace ferry
