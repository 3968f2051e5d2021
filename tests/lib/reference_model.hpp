// A sparse-attention model and its MTP layer in fp64, a token at a time. Attention is in the naive form, with keys and
// values expanded. It shares only the reading of files with the decoder.
#pragma once

#include <cmath>
#include <map>

#include "lib/checkpoint/stored.hpp"
#include "lib/model/config.hpp"
#include "tests/reference/operators.hpp"

namespace ferry::test {

class ReferenceModel {
 public:
  using Vector = std::vector<double>;

  explicit ReferenceModel(const std::filesystem::path& folder)
      : c_(read_config(folder)),
        a_(*c_.find<LatentAttentionConfig>()),
        e_(*c_.find<RoutedExpertsConfig>()),
        caches_(c_.layers.size() + 1) {
    const TensorIndex index{folder};
    for (const auto& [name, tensor] : index.all()) {
      const StoredRows rows = find_rows(index, c_.fp8_block, name, tensor.shape);
      std::vector<float> values(rows.rows * rows.columns);
      read_values(rows, values.data());
      tensors_[name] = {Type::f32, {rows.rows, rows.columns}, Vector(values.begin(), values.end())};
    }
  }

  /// Appends a token, and gives its hidden state after the last norm.
  Vector next(std::int32_t token) {
    Vector stream = embedding(token);
    for (std::size_t l = 0; l < c_.layers.size(); ++l)
      layer(l, c_.layers[l].find<RoutedExpertsConfig>() != nullptr, false, stream);
    return rms(stream, "model.norm", c_.norm_eps);
  }

  /// The same for the MTP layer, at this position. It forgets any later ones.
  Vector next_mtp(Index position, const Vector& state, std::int32_t token, bool keeps_selection) {
    const std::string p = prefix(c_.layers.size());
    caches_.back().resize(position);
    Vector joined = rms(embedding(token), p + "enorm", c_.norm_eps);
    for (const double value : rms(state, p + "hnorm", c_.norm_eps)) joined.push_back(value);
    Vector stream = times(p + "eh_proj", joined);
    layer(c_.layers.size(), true, keeps_selection, stream);
    return rms(stream, p + "shared_head.norm", c_.norm_eps);
  }

  Vector logits(const Vector& state) const { return times("lm_head", state); }

 private:
  struct Entry {
    Vector expanded, rotary, indexer_key;
  };

  static std::string prefix(std::size_t l) { return "model.layers." + std::to_string(l) + "."; }
  static reference::Array exact(const Vector& values, Index rows = 1) {
    reference::Array array{Type::f32, {rows, std::ssize(values) / rows}};
    array.values = values;
    return array;
  }
  static Vector part(const Vector& all, Index first, Index count) {
    return {all.begin() + first, all.begin() + first + count};
  }
  static void add(Vector& sum, const Vector& more, double weight = 1) {
    for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += weight * more[i];
  }

  const reference::Array& weight(const std::string& name) const { return tensors_.at(name + ".weight"); }
  Vector embedding(std::int32_t token) const { return weight("model.embed_tokens")[token].values; }
  Vector times(const std::string& name, const Vector& x) const {
    return reference::linear(exact(x), weight(name)).values;
  }
  Vector rms(const Vector& x, const std::string& name, double eps) const {
    return reference::rms_norm(exact(x), weight(name), eps).values;
  }
  Vector mlp(const std::string& p, const Vector& x) const {
    return reference::expert(exact(x), weight(p + "gate_proj"), weight(p + "up_proj"), weight(p + "down_proj"));
  }

  // Interleaved pairs, from entry `first` on.
  void turn(Vector& x, Index first, Index position) const {
    for (Index i = 0; i < a_.rope.width; i += 2) {
      const double angle = double(position) * std::pow(a_.rope.theta, -double(i) / double(a_.rope.width));
      const double a = x[first + i], b = x[first + i + 1];
      x[first + i] = a * std::cos(angle) - b * std::sin(angle),
                x[first + i + 1] = a * std::sin(angle) + b * std::cos(angle);
    }
  }

  void select(const std::string& p, const Vector& x, const Vector& query_latent, const std::vector<Entry>& cache) {
    Vector q = times(p + "wq_b", query_latent), keys;
    for (Index h = 0; h < a_.indexer.heads; ++h) turn(q, h * a_.indexer.width, std::ssize(cache) - 1);
    for (const Entry& entry : cache) keys.insert(keys.end(), entry.indexer_key.begin(), entry.indexer_key.end());
    const auto scores = reference::index_scores(exact(q, a_.indexer.heads), times(p + "weights_proj", x),
                                                exact(keys, std::ssize(cache)), 1);
    selection_ = reference::top_k(scores.values, std::min(a_.indexer.keys, std::ssize(cache)));
  }

  Vector attend(const std::string& p, const Vector& x, bool keeps_selection, std::vector<Entry>& cache) {
    const Index position = std::ssize(cache), plain = a_.plain_width, head = plain + a_.rope.width;
    const Vector query_latent = rms(times(p + "q_a_proj", x), p + "q_a_layernorm", 1e-6),
                 u = times(p + "kv_a_proj_with_mqa", x);
    Entry& own = cache.emplace_back();
    own.expanded = times(p + "kv_b_proj", rms(part(u, 0, a_.latent_rank), p + "kv_a_layernorm", 1e-6));
    own.rotary = part(u, a_.latent_rank, a_.rope.width);
    own.indexer_key = reference::layer_norm(exact(times(p + "indexer.wk", x)), weight(p + "indexer.k_norm"),
                                            tensors_.at(p + "indexer.k_norm.bias"), 1e-6)
                          .values;
    turn(own.rotary, 0, position), turn(own.indexer_key, 0, position);
    if (!keeps_selection) select(p + "indexer.", x, query_latent, cache);

    Vector q = times(p + "q_b_proj", query_latent), out;
    for (Index h = 0; h < a_.heads; ++h) {
      turn(q, h * head + plain, position);
      Vector sum(a_.value_width);
      double mass = 0;
      for (const double s : selection_) {
        const Entry& key = cache[std::size_t(s)];
        const Index first = h * (plain + a_.value_width);
        double score = 0;
        for (Index i = 0; i < head; ++i)
          score += q[h * head + i] * (i < plain ? key.expanded[first + i] : key.rotary[i - plain]);
        const double term = std::exp(score / std::sqrt(double(head)));
        mass += term, add(sum, part(key.expanded, first + plain, a_.value_width), term);
      }
      for (const double value : sum) out.push_back(value / mass);
    }
    return times(p + "o_proj", out);
  }

  void layer(std::size_t l, bool has_experts, bool keeps_selection, Vector& stream) {
    const std::string p = prefix(l);
    add(stream, attend(p + "self_attn.", rms(stream, p + "input_layernorm", c_.norm_eps), keeps_selection, caches_[l]));
    const Vector x = rms(stream, p + "post_attention_layernorm", c_.norm_eps);
    add(stream, mlp(p + (has_experts ? "mlp.shared_experts." : "mlp."), x));
    if (!has_experts) return;
    const auto chosen = reference::route(exact(times(p + "mlp.gate", x)),
                                         tensors_.at(p + "mlp.gate.e_score_correction_bias"), e_.routing, e_.a_token);
    for (std::size_t j = 0; j < chosen.ids.size(); ++j)
      add(stream, mlp(p + "mlp.experts." + std::to_string(int(chosen.ids[j])) + ".", x), chosen.weights.values[j]);
  }

  Config c_;
  LatentAttentionConfig a_;
  RoutedExpertsConfig e_;
  std::map<std::string, reference::Array> tensors_;
  std::vector<std::vector<Entry>> caches_;
  Vector selection_;
};

}  // namespace ferry::test
