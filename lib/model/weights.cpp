// Which tensor of a checkpoint becomes which weight.
#include "lib/model/weights.hpp"

#include <algorithm>
#include <numbers>

#include "offload/integers.hpp"
#include "offload/numbers.hpp"
#include "offload/text.hpp"

namespace ferry {
namespace {

constexpr const char *kEmbedding = "model.embed_tokens.weight", *kHead = "lm_head.weight";

// The tensors under one prefix.
class Module {
 public:
  Module(Loader& loader, Type type, std::string prefix) : loader(loader), type(type), prefix(std::move(prefix)) {}

  Module operator/(const std::string& name) const { return {loader, type, prefix + name + "."}; }

  ConstView vector(const std::string& name, Index size, std::optional<Type> as = std::nullopt) const {
    const StoredRows rows = loader.find(prefix + name, {size});
    return loader.load_wide({&rows, 1}, as.value_or(type))[0][0];
  }

  StoredRows find(const std::string& name, Index rows, Index columns) const {
    return loader.find(prefix + name + ".weight", {rows, columns});
  }

  Weights matrix(const StoredRows& stored) const { return loader.join({&stored, 1}, type)[0]; }
  Weights matrix(const std::string& name, Index rows, Index columns) const { return matrix(find(name, rows, columns)); }

  // A run of `count` heads, which have `each` of the matrix's rows.
  StoredRows find_heads(const std::string& name, Run run, Index count, Index each, Index columns) const {
    return find(name, count * each, columns).part(run.first * each, run.count * each);
  }

  // With no value changed. Tuned kernels do best with bf16, and transformers saves a router of bf16 values as f32.
  Weights exact_matrix(const std::string& name, Index rows, Index columns) const {
    const StoredRows stored = find(name, rows, columns);
    if (type == Type::f32 || stored.scales || stored.values->type == Type::bf16)
      return Module{loader, Type::f32, prefix}.matrix(stored);
    const bool fits = std::ranges::all_of(loader.read(stored), [](float x) { return bits_of(x) << 16 == 0; });
    return {loader.load_wide({&stored, 1}, fits ? Type::bf16 : Type::f32)[0]};
  }

  // The narrowest wide type that loses nothing more than the activations' type does.
  Type wide_type(const StoredRows& rows) const { return type == Type::bf16 || rows.scales ? type : *rows.values->type; }

  Loader& loader;
  Type type;
  std::string prefix;
};

// Heads that share their keys stay on one rank.
Run heads_of(const Config& c, const Placement& placement) {
  return placement.share(c.heads, c.key_heads > 0 ? c.heads / c.key_heads : 1);
}

// FP8 blocks straddle heads, and the border of keys and values, so this matrix is widened before it is split.
void load_absorbed(const Module& module, const Config& c, Run heads, AttentionWeights& weights) {
  const Index keys = c.plain_width, values = c.value_width, rank = c.latent_rank;
  StoredRows rows = module.find_heads("kv_b_proj", heads, c.heads, keys + values, rank);
  const View key_up = module.loader.take(rows, module.wide_type(rows), {heads.count, rank, keys}).first;
  const View value_up = module.loader.take(rows, key_up.type(), {heads.count, values, rank}).first;
  weights.key_up = {key_up};
  weights.value_up = {value_up};
  if (!module.loader.loading()) return;

  rows.rows = keys + values;
  std::vector<float> transposed(rank * keys);
  for (Index head = 0; head < heads.count; ++head) {
    rows.first_row = (heads.first + head) * rows.rows;
    const std::vector<float> block = module.loader.read(rows);
    for (Index r = 0; r < rank; ++r)
      for (Index k = 0; k < keys; ++k) transposed[r * keys + k] = block[k * rank + r];
    module.loader.store(transposed, key_up[head]);
    module.loader.store(std::span{block}.subspan(keys * rank), value_up[head]);
  }
}

AttentionWeights load_grouped_attention(const Module& module, const Config& c, Run heads) {
  const Index group = c.heads / c.key_heads;
  const Run key_heads{heads.first / group, heads.count / group};
  const StoredRows parts[] = {module.find_heads("q_proj", heads, c.heads, c.value_width, c.hidden),
                              module.find_heads("k_proj", key_heads, c.key_heads, c.value_width, c.hidden),
                              module.find_heads("v_proj", key_heads, c.key_heads, c.value_width, c.hidden)};
  return {.from_input = module.loader.join(parts, module.type)};
}

AttentionWeights load_latent_attention(const Module& module, const Config& c, Run heads, bool has_indexer) {
  AttentionWeights weights;
  const Index query_width = c.plain_width + c.rotary_width;
  std::vector<StoredRows> from_input, from_query_latent;
  if (c.query_rank > 0) {
    from_input.push_back(module.find("q_a_proj", c.query_rank, c.hidden));
    weights.query_gain = module.vector("q_a_layernorm.weight", c.query_rank);
    from_query_latent.push_back(module.find_heads("q_b_proj", heads, c.heads, query_width, c.query_rank));
  } else {
    from_input.push_back(module.find_heads("q_proj", heads, c.heads, query_width, c.hidden));
  }
  from_input.push_back(module.find("kv_a_proj_with_mqa", c.latent_rank + c.rotary_width, c.hidden));
  if (has_indexer) {
    from_input.push_back(module.find("indexer.wk", c.indexer_width, c.hidden));
    from_query_latent.push_back(module.find("indexer.wq_b", c.indexer_heads * c.indexer_width, c.query_rank));
  }
  weights.from_input = module.loader.join(from_input, module.type);
  weights.from_query_latent = module.loader.join(from_query_latent, module.type);
  weights.latent_gain = module.vector("kv_a_layernorm.weight", c.latent_rank);
  load_absorbed(module, c, heads, weights);
  return weights;
}

AttentionWeights load_attention(const Module& module, const Config& c, Run heads, bool has_indexer) {
  AttentionWeights weights =
      c.key_heads > 0 ? load_grouped_attention(module, c, heads) : load_latent_attention(module, c, heads, has_indexer);
  weights.out = module.matrix(module.find("o_proj", c.hidden, c.heads * c.value_width)
                                  .with_columns(heads.first * c.value_width, heads.count * c.value_width));
  return weights;
}

IndexerWeights load_indexer(const Module& module, const Config& c) {
  return {module.exact_matrix("weights_proj", c.indexer_heads, c.hidden),
          module.vector("k_norm.weight", c.indexer_width), module.vector("k_norm.bias", c.indexer_width)};
}

// MLPs of one shape, as the files hold them.
struct StoredMlps {
  std::vector<StoredRows> gate, up, down;

  void append(const Module& mlp, Index hidden, Index inner) {
    gate.push_back(mlp.find("gate_proj", inner, hidden));
    up.push_back(mlp.find("up_proj", inner, hidden));
    down.push_back(mlp.find("down_proj", hidden, inner));
  }

  // Appends an MLP of the same shape, unless that would change how any of them is held.
  bool append_if_alike(const Module& mlp) {
    StoredMlps one;
    one.append(mlp, gate[0].columns, gate[0].rows);
    const bool alike = mlp.loader.can_append(gate, one.gate[0], mlp.type) &&
                       mlp.loader.can_append(up, one.up[0], mlp.type) &&
                       mlp.loader.can_append(down, one.down[0], mlp.type);
    if (alike) append(mlp, gate[0].columns, gate[0].rows);
    return alike;
  }

  Experts load(Loader& loader, Type type) const {
    return {loader.load(gate, type), loader.load(up, type), loader.load(down, type)};
  }

  Mlp load_only(Loader& loader, Type type) const {
    return {loader.join(gate, type)[0], loader.join(up, type)[0], loader.join(down, type)[0]};
  }
};

// Ranks share its inner width, in whole blocks of scales if it has such.
Mlp load_mlp(const Module& module, Index hidden, Index inner, const Placement& placement) {
  const auto [first, count] = placement.share(inner, inner % 128 == 0 ? 128 : inner % 32 == 0 ? 32 : 1);
  if (count == 0) return {};
  StoredMlps one;
  one.append(module, hidden, inner);
  one = {{one.gate[0].part(first, count)}, {one.up[0].part(first, count)}, {one.down[0].with_columns(first, count)}};
  return one.load_only(module.loader, module.type);
}

// From a tensor for each expert, or from the two stacked tensors that transformers holds in memory.
StoredMlps find_experts(const Module& module, const Config& c, Index first, Index end) {
  StoredMlps experts;
  const Index inner = c.expert_inner;
  if (module.loader.has(module.prefix + "gate_up_proj")) {
    StoredRows fused = module.loader.find(module.prefix + "gate_up_proj", {c.experts, 2 * inner, c.hidden});
    StoredRows stacked = module.loader.find(module.prefix + "down_proj", {c.experts, c.hidden, inner});
    fused.rows = inner;
    for (Index e = first; e < end; ++e) {
      fused.matrix = stacked.matrix = e;
      experts.gate.push_back(fused);
      experts.up.emplace_back(fused).first_row = inner;
      experts.down.push_back(stacked);
    }
  } else {
    for (Index e = first; e < end; ++e) experts.append(module / std::to_string(e), c.hidden, inner);
  }
  return experts;
}

// All but the MLPs.
LayerWeights load_layer_front(const Module& module, const Config& c, const LayerConfig& layer, Run heads) {
  LayerWeights weights;
  weights.attention_gain = module.vector("input_layernorm.weight", c.hidden);
  weights.mlp_gain = module.vector("post_attention_layernorm.weight", c.hidden);
  const bool has_indexer = layer.keys == KeyChoice::own_indexer;
  if (heads.count > 0) weights.attention = load_attention(module / "self_attn", c, heads, has_indexer);
  if (heads.count > 0 && has_indexer) weights.indexer = load_indexer(module / "self_attn.indexer", c);
  if (!layer.has_experts) return weights;
  // Trained biases differ by less than bf16 can tell, so the router is never rounded.
  weights.router = module.exact_matrix("mlp.gate", c.experts, c.hidden);
  if (c.routing.scoring == Scoring::sigmoid)
    weights.router_bias = module.vector("mlp.gate.e_score_correction_bias", c.experts, Type::f32);
  return weights;
}

// The dense MLP or the shared experts.
Mlp load_common_mlp(const Module& mlp, const Config& c, const LayerConfig& layer, const Placement& placement) {
  if (!layer.has_experts) return load_mlp(mlp, c.hidden, c.dense_inner, placement);
  return load_mlp(mlp / "shared_experts", c.hidden, c.shared_experts * c.expert_inner, placement);
}

ConstView load_frequencies(Loader& loader, const Config& c) {
  const View frequencies = loader.arena().take(Type::f32, {c.rotary_width / 2});
  if (!loader.arena().context()) return frequencies;
  std::vector<float> values = rope_frequencies(c.rotary_width, c.rope_theta, c.yarn);
  if (const auto& bands = c.bands) {
    for (float& value : values) {
      const double turns = double(bands->original_length) * value / (2 * std::numbers::pi);
      const double kept = turns <= bands->slow_turns ? 0
                          : turns >= bands->fast_turns
                              ? 1
                              : (turns - bands->slow_turns) / (bands->fast_turns - bands->slow_turns);
      value = float(value * (kept + (1 - kept) / bands->factor));
    }
  }
  loader.store(values, frequencies);
  return frequencies;
}

class LayerLoader {
 public:
  LayerLoader(std::span<Loader> loaders, const Config& config, const Placement& placement, Type type)
      : loaders_(loaders), c_(config), placement_(placement), type_(type), frequencies_(loaders.size()) {}

  LayerWeights load(std::size_t index, const LayerConfig& layer) {
    const Index site = placement_.site_of(index);
    const Module module = module_of(index, site);
    if (!frequencies_[site]) frequencies_[site] = load_frequencies(module.loader, c_);
    const Index before = module.loader.arena().bytes();
    LayerWeights weights = load_layer_front(module, c_, layer, heads_of(c_, placement_));
    weights.attention.frequencies = frequencies_[site], weights.site = site;
    if (layer.has_experts) load_experts(index, weights);
    if (weights.shared_in_stack == 0) weights.mlp = load_common_mlp(module / "mlp", c_, layer, placement_);
    weights.bytes = module.loader.arena().bytes() - before;
    return weights;
  }

  // It is stored as one more layer.
  MtpWeights load_mtp() {
    const Module module = module_of(c_.layers.size(), 0);
    if (const std::string name = module.prefix + "eh_proj.weight";
        !module.loader.is_synthetic() && !module.loader.has(name))
      fail("drafts need an MTP layer, but the checkpoint has none: there is no tensor {}", name);
    return {module.vector("enorm.weight", c_.hidden), module.vector("hnorm.weight", c_.hidden),
            module.vector("shared_head.norm.weight", c_.hidden), module.matrix("eh_proj", c_.hidden, 2 * c_.hidden),
            load(c_.layers.size(), {c_.experts > 0, c_.indexer_keys > 0 ? KeyChoice::own_indexer : KeyChoice::all})};
  }

 private:
  Module module_of(std::size_t index, Index site) const {
    return {loaders_[site], type_, fmt::format("model.layers.{}.", index)};
  }

  void load_experts(std::size_t index, LayerWeights& weights) const {
    const Module module = module_of(index, weights.site), elsewhere = module_of(index, placement_.last_site);
    Run& own = weights.own_experts = placement_.share(c_.experts);
    const bool spills = weights.site != placement_.last_site && placement_.kept_experts < own.count;
    if (spills) own.count = placement_.kept_experts;
    Index stacked = 0, bytes = 0;
    const auto load_stack = [&](const StoredMlps& stack, Loader& loader) {
      const Index before = loader.arena().bytes();
      const Experts experts = stack.load(loader, type_);
      stacked += std::ssize(stack.gate), bytes += loader.arena().bytes() - before;
      return experts;
    };
    if (own.count > 0) {
      // Several shared experts are stored as one wide MLP, and stay one.
      StoredMlps stack = find_experts(module / "mlp.experts", c_, own.first, own.first + own.count);
      weights.shared_in_stack = c_.shared_experts == 1 && !spills && !placement_.in_group &&
                                stack.append_if_alike(module / "mlp.shared_experts");
      weights.experts = load_stack(stack, module.loader);
    }
    if (spills)
      weights.spilled_experts =
          load_stack(find_experts(elsewhere / "mlp.experts", c_, own.count, c_.experts), elsewhere.loader);
    weights.expert_bytes = bytes / greater<Index>(stacked, 1);
  }

  std::span<Loader> loaders_;
  const Config& c_;
  const Placement& placement_;
  Type type_;
  std::vector<ConstView> frequencies_;
};

}  // namespace

std::string embedding_name(const Config& config, const TensorIndex& tensors) {
  return config.tied_embeddings && !tensors.find(kEmbedding) && tensors.find(kHead) ? kHead : kEmbedding;
}

ModelWeights load_weights(std::span<Loader> loaders, const Config& c, const Placement& placement, Type type,
                          bool with_mtp) {
  Loader& loader = loaders[0];
  const Module root{loader, type, ""}, model = root / "model";
  ModelWeights weights;
  weights.heads = heads_of(c, placement).count, weights.key_heads = weights.heads * c.key_heads / c.heads;
  const std::string table = loader.tensors() ? embedding_name(c, *loader.tensors()) : kEmbedding;
  const StoredRows embedding = loader.find(table, {c.vocabulary, c.hidden});
  weights.embedding = loader.load_wide({&embedding, 1}, model.wide_type(embedding))[0];
  LayerLoader layers{loaders, c, placement, type};
  for (std::size_t l = 0; l < c.layers.size(); ++l) weights.layers.push_back(layers.load(l, c.layers[l]));
  weights.final_gain = model.vector("norm.weight", c.hidden);
  weights.head = c.tied_embeddings && (table == kHead || !loader.has(kHead))
                     ? Weights{weights.embedding}
                     : root.matrix("lm_head", c.vocabulary, c.hidden);
  if (with_mtp) weights.mtp = layers.load_mtp();
  return weights;
}

ModelWeights load_up_to_mlp(Loader& loader, const Config& c, Index layer) {
  const Module module{loader, Type::f32, fmt::format("model.layers.{}.", layer)};
  LayerWeights front = load_layer_front(module, c, {c.layers[layer].has_experts, KeyChoice::all}, {0, c.heads});
  front.attention.frequencies = load_frequencies(loader, c);
  return {.layers = {front}, .heads = c.heads, .key_heads = c.key_heads};
}

Mlp load_one_mlp(Loader& loader, const Config& c, Index layer, std::optional<Index> expert) {
  const Module mlp{loader, Type::f32, fmt::format("model.layers.{}.mlp.", layer)};
  if (!expert) return load_common_mlp(mlp, c, c.layers[layer], {});
  return find_experts(mlp / "experts", c, *expert, *expert + 1).load_only(loader, mlp.type);
}

}  // namespace ferry
