// DeepSeek-V4 and its MTP layer in fp64, a token at a time. It keeps every token's values, and pools them anew for each
// use. It shares only the reading of files with the decoder.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "lib/checkpoint/stored.hpp"
#include "lib/model/config.hpp"

namespace ferry::test {

class ReferenceV4 {
 public:
  using Vector = std::vector<double>;
  using Streams = std::vector<Vector>;

  explicit ReferenceV4(const std::filesystem::path& folder) : c_(read_config(folder)), tensors_(folder) {}

  /// Appends a token, and gives the last layer's streams.
  Streams next(std::int32_t token) {
    Streams x(c_.streams(), embedding(token));
    for (std::size_t l = 0; l < c_.layers.size(); ++l)
      layer("model.layers." + std::to_string(l) + ".", c_.layers[l], token, x);
    return x;
  }

  /// The same for the MTP layer, at this position. It forgets any later ones.
  Streams next_mtp(Index position, Streams x, std::int32_t token) {
    const std::string p = "model.mtp.0.";
    inputs_[p].resize(position);
    const Vector embedded = times(p + "e_proj", rms(embedding(token), p + "enorm"));
    for (Vector& stream : x) add(stream = times(p + "h_proj", rms(stream, p + "hnorm")), 1, embedded);
    layer(p, *c_.mtp_layer, token, x);
    return x;
  }

  Vector logits(const Streams& x, bool of_mtp = false) {
    const std::string p = of_mtp ? "model.mtp.0." : "model.";
    return times("lm_head", rms(joined(x, coefficients(p + "hc_head.hc_", x)), p + "norm"));
  }

 private:
  static double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
  static double dot(const double* a, const Vector& b) { return std::inner_product(b.begin(), b.end(), a, 0.0); }
  static Vector part(const Vector& all, Index index, Index size) {
    return {all.begin() + index * size, all.begin() + (index + 1) * size};
  }
  static void add(Vector& sum, double factor, const Vector& term) {
    sum.resize(term.size());
    for (std::size_t i = 0; i < term.size(); ++i) sum[i] += factor * term[i];
  }
  static std::vector<Index> best_of(const Vector& scores, Index count) {
    std::vector<Index> order(scores.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](Index i) { return std::pair{-scores[i], i}; });
    order.resize(std::min(count, std::ssize(order)));
    return order;
  }

  const Vector& tensor(const std::string& name) {
    Vector& known = values_[name];
    if (!known.empty()) return known;
    std::vector<Index> shape = tensors_.at(name).shape;
    if (tensors_.at(name).type == Type::e2m1x2) shape.back() *= 2;
    const StoredRows rows = find_rows(tensors_, c_.fp8_block, name, shape);
    std::vector<float> values(rows.rows * rows.columns);
    read_values(rows, values.data());
    return known = Vector(values.begin(), values.end());
  }
  Vector embedding(std::int32_t token) { return part(tensor("model.embed_tokens.weight"), token, c_.hidden); }
  static Vector times(const Vector& matrix, const Vector& x) {
    Vector y;
    for (std::size_t first = 0; first < matrix.size(); first += x.size()) y.push_back(dot(&matrix[first], x));
    return y;
  }
  Vector times(const std::string& name, const Vector& x) { return times(tensor(name + ".weight"), x); }
  Vector rms(Vector x, const std::string& gain = {}) {
    const double scale = 1 / std::sqrt(dot(x.data(), x) / double(x.size()) + c_.norm_eps);
    for (std::size_t i = 0; i < x.size(); ++i) x[i] *= scale * (gain.empty() ? 1 : tensor(gain + ".weight")[i]);
    return x;
  }
  static Vector turned(Vector x, const RopeConfig& rope, Index position) {
    double* pair = &x.end()[-rope.width];
    for (const float frequency : rope_frequencies(rope.width, rope.theta, rope.yarn)) {
      const double angle = float(position) * frequency, a = pair[0], b = pair[1];
      *pair++ = a * std::cos(angle) - b * std::sin(angle), *pair++ = a * std::sin(angle) + b * std::cos(angle);
    }
    return x;
  }

  // Before their sigmoids or softmax.
  Vector coefficients(const std::string& p, const Streams& x) {
    Vector all;
    for (const Vector& stream : x) all.insert(all.end(), stream.begin(), stream.end());
    Vector z = times(tensor(p + "fn"), rms(all));
    for (std::size_t i = 0; i < z.size(); ++i)
      z[i] = tensor(p + "scale")[std::min<std::size_t>(i / x.size(), 2)] * z[i] + tensor(p + "base")[i];
    return z;
  }
  Vector joined(const Streams& x, const Vector& z) const {
    Vector sum;
    for (std::size_t i = 0; i < x.size(); ++i) add(sum, sigmoid(z[i]) + c_.hyper->eps, x[i]);
    return sum;
  }
  Streams mixed(const Streams& x, const Vector& z, const Vector& y) const {
    const Index n = std::ssize(x);
    Vector c(z.begin() + 2 * n, z.end());
    const auto divide = [&](Index across, Index along, double eps) {
      for (Index line = 0; line < n; ++line) {
        double sum = eps;
        for (Index i = 0; i < n; ++i) sum += c[line * across + i * along];
        for (Index i = 0; i < n; ++i) c[line * across + i * along] /= sum;
      }
    };
    for (double& entry : c) entry = std::exp(entry);
    divide(n, 1, 0);
    for (double& entry : c) entry += c_.hyper->eps;
    for (Index round = 0; round < c_.hyper->rounds; ++round) {
      if (round > 0) divide(n, 1, c_.hyper->eps);
      divide(1, n, c_.hyper->eps);
    }
    Streams out(n);
    for (Index j = 0; j < n; ++j) {
      add(out[j], 2 * sigmoid(z[n + j]), y);
      for (Index i = 0; i < n; ++i) add(out[j], c[i * n + j], x[i]);
    }
    return out;
  }

  // Of a layer's input at one position, each worked out once.
  struct Input {
    Vector x;
    std::map<std::string, Vector> products = {};
  };
  const Vector& product(Input& input, const std::string& name) {
    Vector& known = input.products[name];
    return known.empty() ? known = times(name, input.x) : known;
  }

  Vector entry(const std::string& p, const CompressedAttentionConfig& a, std::vector<Input>& inputs, Index j) {
    const Index width = std::ssize(tensor(p + "kv_norm.weight")), gates = a.span() / a.ratio * width;
    Vector sums(width), masses(width);
    for (Index s = std::max<Index>((j + 1) * a.ratio - a.span(), 0); s < (j + 1) * a.ratio; ++s) {
      const Index first = s < j * a.ratio ? 0 : gates - width;
      const double* bias = &tensor(p + "position_bias")[s % a.ratio * gates + first];
      const double *gate = &product(inputs[s], p + "gate_proj")[first],
                   *value = &product(inputs[s], p + "kv_proj")[first];
      for (Index i = 0; i < width; ++i)
        masses[i] += std::exp(gate[i] + bias[i]), sums[i] += std::exp(gate[i] + bias[i]) * value[i];
    }
    for (Index i = 0; i < width; ++i) sums[i] /= masses[i];
    return turned(rms(sums, p + "kv_norm"), a.rope, j * a.ratio);
  }

  std::vector<Index> chosen_entries(const std::string& p, const CompressedAttentionConfig& a,
                                    std::vector<Input>& inputs, const Vector& latent) {
    const Index t = std::ssize(inputs) - 1;
    Vector scores(a.ratio > 0 ? (t + 1) / a.ratio : 0);
    if (a.indexer.keys == 0) return best_of(scores, t + 1);
    const Vector q = times(p + "q_b_proj", latent), weights = times(p + "scorer.weights_proj", inputs[t].x);
    Streams heads;
    for (Index h = 0; h < a.indexer.heads; ++h) heads.push_back(turned(part(q, h, a.indexer.width), a.rope, t));
    for (Index j = 0; j < std::ssize(scores); ++j) {
      const Vector key = entry(p, a, inputs, j);
      for (Index h = 0; h < a.indexer.heads; ++h) scores[j] += weights[h] * std::max(dot(heads[h].data(), key), 0.0);
    }
    return best_of(scores, a.indexer.keys);
  }

  Vector attention(const std::string& p, const CompressedAttentionConfig& a, std::vector<Input>& inputs) {
    const Index t = std::ssize(inputs) - 1;
    const Vector latent = rms(times(p + "q_a_proj", inputs[t].x), p + "q_a_norm"),
                 queries = times(p + "q_b_proj", latent);
    Streams keys;
    for (Index s = std::max<Index>(t + 1 - a.window, 0); s <= t; ++s)
      keys.push_back(turned(rms(product(inputs[s], p + "kv_proj"), p + "kv_norm"), a.rope, s));
    for (const Index j : chosen_entries(p + "compressor.indexer.", a, inputs, latent))
      keys.push_back(entry(p + "compressor.", a, inputs, j));
    Vector all, grouped;
    for (Index h = 0; h < a.heads; ++h) {
      const Vector q = turned(rms(part(queries, h, a.width)), a.rope, t);
      Vector sum;
      double mass = std::exp(tensor(p + "sinks")[h]);
      for (const Vector& key : keys) {
        const double term = std::exp(dot(q.data(), key) / std::sqrt(double(a.width)));
        mass += term, add(sum, term, key);
      }
      for (const double value : turned(sum, a.rope, -t)) all.push_back(value / mass);
    }
    const Index each = std::ssize(all) / a.groups;
    for (Index g = 0; g < a.groups; ++g)
      for (const double value : times(part(tensor(p + "o_a_proj.weight"), g, a.group_rank * each), part(all, g, each)))
        grouped.push_back(value);
    return times(p + "o_b_proj", grouped);
  }

  Vector expert(const std::string& p, double limit, const Vector& x) {
    Vector inner = times(p + "gate_proj", x);
    const Vector up = times(p + "up_proj", x);
    for (std::size_t i = 0; i < up.size(); ++i) {
      const double gate = std::min(inner[i], limit);
      inner[i] = gate * sigmoid(gate) * std::clamp(up[i], -limit, limit);
    }
    return times(p + "down_proj", inner);
  }

  Vector experts(const std::string& p, const RoutedExpertsConfig& e, std::int32_t token, const Vector& x) {
    Vector scores = times(p + "gate", x), sum = expert(p + "shared_experts.", e.glu.limit, x);
    for (double& score : scores) score = std::sqrt(std::log1p(std::exp(score)));
    std::vector<Index> chosen;
    if (Vector keys = scores; e.by_token) {
      std::copy_n(&read_indices(tensors_.at(p + "gate.tid2eid"), e.count)[token * e.a_token], e.a_token,
                  std::back_inserter(chosen));
    } else {
      add(keys, 1, tensor(p + "gate.e_score_correction_bias")), chosen = best_of(keys, e.a_token);
    }
    double total = 0;
    for (const Index id : chosen) total += scores[id];
    for (const Index id : chosen)
      add(sum, e.routing.scale * scores[id] / total, expert(p + "experts." + std::to_string(id) + ".", e.glu.limit, x));
    return sum;
  }

  void layer(const std::string& p, const LayerConfig& config, std::int32_t token, Streams& x) {
    Vector z = coefficients(p + "attn_hc.", x);
    inputs_[p].push_back({rms(joined(x, z), p + "input_layernorm")});
    x = mixed(x, z, attention(p + "self_attn.", *config.find<CompressedAttentionConfig>(), inputs_[p]));
    z = coefficients(p + "ffn_hc.", x);
    x = mixed(x, z,
              experts(p + "mlp.", *config.find<RoutedExpertsConfig>(), token,
                      rms(joined(x, z), p + "post_attention_layernorm")));
  }

  Config c_;
  TensorIndex tensors_;
  std::map<std::string, Vector> values_;
  std::map<std::string, std::vector<Input>> inputs_;  // of each layer's attention
};

}  // namespace ferry::test
