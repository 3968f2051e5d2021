#include "lib/model/blocks/grouped_attention.hpp"

#include "lib/model/blocks/block.hpp"
#include "lib/model/blocks/joined.hpp"
#include "offload/text.hpp"

namespace ferry {
namespace {

// Ranks share the key heads, each with the queries that read it.
class GroupedAttention final : public LayerBlock {
 public:
  GroupedAttention(const GroupedAttentionConfig& config, const LayerSource& source)
      : c_(config),
        eps_(source.model.norm_eps),
        heads_(source.placement.share(c_.heads, c_.heads / c_.key_heads)),
        key_heads_(source.placement.share(c_.key_heads)) {
    if (const CacheFormat format = source.options.caches.latent; format != CacheFormat::wide)
      fail("Decoder: a {} model has no {} cache", source.model.model_type, format == CacheFormat::fp8 ? "FP8" : "FP4");
    if (heads_.count > 0) load((source.module / "self_attn").as(Component::attention), source);
  }

  void allocate(Allocator& allocator, Index site) override {
    const Index n = allocator.capacity.chunk, heads = heads_.count, key_heads = key_heads_.count;
    projected_ = allocator.scratch(site, "qkv", allocator.type, {n, round_up((heads + 2 * key_heads) * c_.width, 8)});
    turned_ = allocator.scratch(site, "turned", allocator.type, {n, heads, c_.width});
    attended_ = allocator.scratch(site, "attended", allocator.type, {n, heads, c_.width});
    for (View* cache : {&keys_, &values_})
      *cache = allocator.cache(site, allocator.type, key_heads * c_.width, c_.window > 0);
  }

  void write_caches(Step& step, const Input& x) const override {
    if (heads_.count > 0) attend(step, x, {});
  }

  void forward(Step& step, const Input& x) const override {
    if (heads_.count == 0) return;
    attend(step, x, step.rows(attended_));
    step.add_product("o_proj", step.rows(attended_).reshape({step.chunk().tokens, heads_.count * c_.width}), out_,
                     out_bias_);
  }

 private:
  // As `Step::attend`.
  void attend(Step& step, const Input& x, const View& out) const {
    Columns projected = joined_product(step, "qkv", x, qkv_, projected_);
    if (qkv_bias_) step.add_bias(step.rows(projected_).slice(1, 0, qkv_bias_.size()), qkv_bias_);
    step.attend({.projected = projected.take(heads_.count + 2 * key_heads_.count, c_.width),
                 .turned = step.rows(turned_),
                 .rotation = rope_,
                 .scale = c_.softmax_scale,
                 .keys = keys_,
                 .values = values_,
                 .query_gain = query_gain_,
                 .key_gain = key_gain_,
                 .eps = eps_,
                 .window = c_.window,
                 .sinks = sinks_,
                 .out_scale = c_.out_scale},
                out);
  }

  void load(const Module& module, const LayerSource& source) {
    const Index hidden = source.model.hidden;
    rope_ = load_rope(c_.rope, module.loader);
    const StoredRows parts[] = {module.find_heads("q_proj", heads_, c_.heads, c_.width, hidden),
                                module.find_heads("k_proj", key_heads_, c_.key_heads, c_.width, hidden),
                                module.find_heads("v_proj", key_heads_, c_.key_heads, c_.width, hidden)};
    qkv_ = module.loader.join(parts, module.type);
    out_ = module.matrix(module.find("o_proj", hidden, c_.heads * c_.width)
                             .with_columns(heads_.first * c_.width, heads_.count * c_.width));
    if (c_.qk_norm) query_gain_ = module.gain("q_norm", c_.width), key_gain_ = module.gain("k_norm", c_.width);
    const auto of_heads = [&](const char* name, Run run, Index count, Index each) {
      return module.tensor(name, {count * each}, Form::bias).with_columns(run.first * each, run.count * each);
    };
    if (c_.sinks) sinks_ = module.loader.join_row({of_heads("sinks", heads_, c_.heads, 1)}, Type::f32);
    if (c_.qkv_bias)
      qkv_bias_ = module.loader.join_row({of_heads("q_proj.bias", heads_, c_.heads, c_.width),
                                          of_heads("k_proj.bias", key_heads_, c_.key_heads, c_.width),
                                          of_heads("v_proj.bias", key_heads_, c_.key_heads, c_.width)},
                                         module.type);
    if (c_.out_bias && heads_.first == 0)  // ranks sum their outputs in f32
      out_bias_ = module.bias("o_proj.bias", hidden, source.placement.in_group ? Type::f32 : module.type);
  }

  GroupedAttentionConfig c_;
  float eps_;
  Run heads_, key_heads_;
  std::vector<Weights> qkv_;
  Weights out_;
  ConstView qkv_bias_, out_bias_, query_gain_, key_gain_, sinks_;
  Rope rope_;
  View keys_, values_, projected_, turned_, attended_;
};

}  // namespace

std::unique_ptr<LayerBlock> load_block(const GroupedAttentionConfig& config, const LayerSource& source) {
  return std::make_unique<GroupedAttention>(config, source);
}

}  // namespace ferry
