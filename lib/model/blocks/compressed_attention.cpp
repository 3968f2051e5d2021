#include "lib/model/blocks/compressed_attention.hpp"

#include <cmath>

#include "lib/model/blocks/block.hpp"
#include "lib/model/blocks/caches.hpp"
#include "lib/model/blocks/joined.hpp"

namespace ferry {
namespace {

// Ranks share the groups of heads. Each that has any holds the whole caches.
class CompressedAttention final : public LayerBlock {
 public:
  CompressedAttention(const CompressedAttentionConfig& config, const LayerSource& source)
      : c_(config),
        eps_(source.model.norm_eps),
        formats_(source.options.caches),
        heads_(source.placement.share(c_.heads, c_.heads / c_.groups)),
        groups_(source.placement.share(c_.groups)) {
    check_caches(formats_, c_.width == packed::kRank, "head_dim 512", std::to_string(c_.width), c_.indexer);
    if (heads_.count > 0) load((source.module / "self_attn").as(Component::attention), source.model.hidden);
  }

  void allocate(Allocator& allocator, Index site) override {
    if (heads_.count == 0) return;
    const Index n = allocator.capacity.chunk, heads = heads_.count;
    const IndexerConfig& x = c_.indexer;
    const auto rows = [&](const char* name, Type type, Index columns) {
      return allocator.scratch(site, name, type, {n, round_up(columns, 8)});
    };
    projected_ = rows("q_a and kv", allocator.type, c_.query_rank + c_.width);
    queries_ = rows("q_b", allocator.type, heads * c_.width + x.heads * x.width);
    gated_ = rows("compressors", Type::f32, 2 * (gates_of(c_.width) + gates_of(x.width)));
    head_weights_ = allocator.scratch(site, "head weights", Type::f32, {n, x.heads});
    attended_ = allocator.scratch(site, "attended", allocator.type, {n, heads, c_.width});
    grouped_ = allocator.scratch(site, "o_a", allocator.type, {n, groups_.count, c_.group_rank});
    cache_ = take_cache(allocator, site, true, kPageSize);
    if (c_.ratio == 0) return;
    const Index groups = ceil_div(kPageSize, c_.ratio);
    for (Compressor* own : {&pooled_, &indexer_keys_})
      if (own->gain) own->recent = allocator.cache(site, Type::f32, 2 * own->position_bias.extent(1), true);
    pooled_.cache = take_cache(allocator, site, false, groups);
    if (x.keys > 0) indexer_keys_.cache = take_indexer_cache(allocator, site, formats_.keys, x.width, groups);
  }

  void write_caches(Step& step, const Input& x) const override {
    if (heads_.count > 0) attend(step, x, {});
  }

  void forward(Step& step, const Input& x) const override {
    if (heads_.count == 0) return;
    const Index tokens = step.chunk().tokens;
    const View attended = step.rows(attended_), grouped = step.rows(grouped_);
    attend(step, x, attended);
    step.product("o_a", {attended.reshape({tokens, groups_.count, c_.heads / c_.groups * c_.width})}, out_groups_,
                 grouped);
    step.add_product("o_b", grouped.reshape({tokens, groups_.count * c_.group_rank}), out_);
  }

 private:
  Index gates_of(Index width) const { return c_.ratio > 0 ? c_.span() / c_.ratio * width : 0; }

  View take_cache(Allocator& allocator, Index site, bool windowed, Index rows) const {
    constexpr Index kBytes = packed::kPooledValues + packed::kPooledScales;
    if (formats_.latent == CacheFormat::wide) return allocator.cache(site, allocator.type, c_.width, windowed, rows);
    const View pages = allocator.cache(site, Type::e4m3, round_up(rows * kBytes, 16), windowed, 1);
    return {pages.data(), Type::e4m3, {pages.extent(0), rows, kBytes}, {pages.extent(2), kBytes, 1}};
  }

  // As `Step::attend`.
  void attend(Step& step, const Input& x, const View& out) const {
    const IndexerConfig& i = c_.indexer;
    const bool selects = out && i.keys > 0 && step.chunk().selects;
    const Room room = c_.ratio > 0 ? Room::some : Room::all;
    Columns first = joined_product(step, "q_a and kv", x, from_input_, projected_, 0, room),
            second{step.rows(queries_)};
    Columns gated = joined_product(step, "compressors", x, compressors_, gated_);
    if (selects) step.product("weights_proj", x, weights_proj_, step.rows(head_weights_), Room::spare);
    if (const View latent = first.take(c_.query_rank); out)
      joined_product(step, "q_b", step.normed(latent, {query_gain_, eps_}), from_query_latent_, queries_,
                     selects ? i.heads * i.width : 0);
    PooledHeads heads{.q = second.take(heads_.count, c_.width),
                      .keys = first.take(c_.width),
                      .gain = key_gain_,
                      .eps = eps_,
                      .rotation = rope_,
                      .scale = float(1 / std::sqrt(double(c_.width))),
                      .sinks = sinks_,
                      .window = c_.window,
                      .cache = cache_,
                      .window_table = step.chunk().window_table,
                      .pooled = pooled_,
                      .indexer = {.keys = indexer_keys_, .kept = i.keys, .hadamard = formats_.hadamard}};
    heads.pooled.projected = gated.take(2 * gates_of(c_.width));
    heads.indexer.keys.projected = gated.take(2 * gates_of(i.width));
    if (selects) {
      heads.indexer.q = second.take(i.heads, i.width), heads.indexer.weights = step.rows(head_weights_);
      heads.indexer.scale = float(1 / std::sqrt(double(i.heads * i.width)));
    }
    step.attend(heads, out);
  }

  Compressor load_compressor(const Module& module, Index width, Index hidden, std::vector<StoredRows>& matrices) const {
    for (const char* name : {"kv_proj", "gate_proj"})
      matrices.push_back(module.find(name, gates_of(width), hidden, Form::wide_matrix));
    return {.position_bias = module.floats("position_bias", {c_.ratio, gates_of(width)}, Form::bias),
            .gain = module.floats("kv_norm.weight", {width}, Form::gain)};
  }

  void load(const Module& module, Index hidden) {
    const IndexerConfig& x = c_.indexer;
    Loader& loader = module.loader;
    const StoredRows first[] = {module.find("q_a_proj", c_.query_rank, hidden),
                                module.find("kv_proj", c_.width, hidden)};
    std::vector<StoredRows> second{module.find_heads("q_b_proj", heads_, c_.heads, c_.width, c_.query_rank)}, gated,
        groups;
    if (c_.ratio > 0) pooled_ = load_compressor(module / "compressor", c_.width, hidden, gated);
    if (x.keys > 0) {
      const Module indexer = (module / "compressor.indexer").as(Component::indexer);
      indexer_keys_ = load_compressor(indexer, x.width, hidden, gated);
      second.push_back(indexer.find("q_b_proj", x.heads * x.width, c_.query_rank));
      weights_proj_ = indexer.exact_matrix("scorer.weights_proj", x.heads, hidden);
    }
    from_input_ = loader.join(first, module.type), from_query_latent_ = loader.join(second, module.type);
    compressors_ = loader.join(gated, module.type);
    query_gain_ = module.gain("q_a_norm", c_.query_rank), key_gain_ = module.gain("kv_norm", c_.width);
    rope_ = load_rope(c_.rope, loader);
    sinks_ = loader.join_row({module.tensor("sinks", {c_.heads}, Form::bias).with_columns(heads_.first, heads_.count)},
                             Type::f32);

    const Index rank = c_.group_rank;
    const StoredRows all = module.find("o_a_proj", c_.groups * rank, c_.heads / c_.groups * c_.width);
    for (Index g = groups_.first; g < groups_.first + groups_.count; ++g) groups.push_back(all.part(g * rank, rank));
    out_groups_ = loader.load(groups, module.type);
    out_ = module.matrix(
        module.find("o_b_proj", hidden, c_.groups * rank).with_columns(groups_.first * rank, groups_.count * rank));
  }

  CompressedAttentionConfig c_;
  float eps_;
  CacheOptions formats_;
  Run heads_, groups_;

  std::vector<Weights> from_input_;         // the query latent, the key
  std::vector<Weights> compressors_;        // values and gates, and the same of the indexer
  std::vector<Weights> from_query_latent_;  // the queries, the indexer's queries
  Weights weights_proj_, out_groups_, out_;
  ConstView query_gain_, key_gain_, sinks_;
  Rope rope_;
  Compressor pooled_, indexer_keys_;

  View cache_, projected_, gated_, queries_, head_weights_, attended_, grouped_;
};

}  // namespace

std::unique_ptr<LayerBlock> load_block(const CompressedAttentionConfig& config, const LayerSource& source) {
  return std::make_unique<CompressedAttention>(config, source);
}

}  // namespace ferry
