// `attend_pooled` for one whole sequence, from the description in <ferry/pooled.hpp>.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/reference/array.hpp"

namespace ferry::reference {

struct PooledSequence {
  using Row = std::vector<double>;
  struct Compressor {
    Array projected, position_bias, gain;
  };

  static Row row_of(const Array& array, Index row) {
    return {array.values.begin() + row * array.columns(), array.values.begin() + (row + 1) * array.columns()};
  }
  static double dot(const Row& a, const Row& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

  Row turned(Row x, Index position) const {
    for (Index i = 0, first = std::ssize(x) - 2 * frequencies.size(); i < frequencies.size(); ++i) {
      const double angle = float(position) * float(frequencies.values[i]), a = x[first + 2 * i],
                   b = x[first + 2 * i + 1];
      x[first + 2 * i] = a * std::cos(angle) - b * std::sin(angle);
      x[first + 2 * i + 1] = a * std::sin(angle) + b * std::cos(angle);
    }
    return x;
  }
  Row stored(Row x) const {
    for (double& value : x) value = round_to(q.type, value);
    return x;
  }
  Row normed(Row x, const Array* factors, Index position) const {
    const double size = std::sqrt(dot(x, x) / double(x.size()) + eps);
    for (std::size_t c = 0; c < x.size(); ++c) x[c] *= (factors ? factors->values[c] : 1) / size;
    return turned(x, position);
  }

  Row pooled_key(const Compressor& c, Index group) const {
    const Index ratio = c.position_bias.rows(), gates = c.position_bias.columns(), width = c.gain.size();
    Row key(width);
    for (Index column = 0; column < width; ++column) {
      double mass = 0;
      for (Index s = (group - (gates > width && group > 0)) * ratio; s < (group + 1) * ratio; ++s) {
        const Index own = s < group * ratio ? column : gates - width + column;
        const double weight = std::exp(c.projected.at(s, gates + own) + c.position_bias.at(s % ratio, own));
        mass += weight, key[column] += weight * c.projected.at(s, own);
      }
      key[column] /= mass;
    }
    return normed(key, &c.gain, group * ratio);
  }
  Row window_key(Index token) const { return normed(row_of(keys, token), &gain, token); }

  /// The groups that a token takes. `margin` becomes no more than the relative gap between the last in and the first
  /// out.
  std::vector<Index> groups_of(Index token, double& margin) const {
    std::vector<Index> groups(pooled.gain.size() > 0 ? (token + 1) / pooled.position_bias.rows() : 0);
    std::iota(groups.begin(), groups.end(), 0);
    if (kept == 0 || std::ssize(groups) <= kept) return groups;
    Row scores(groups.size());
    for (const Index group : groups) {
      const Row key = stored(pooled_key(indexer, group));
      for (Index h = 0, heads = weights.columns(); h < heads; ++h)
        scores[group] +=
            weights.at(token, h) * std::max(dot(stored(turned(row_of(indexer_q, token * heads + h), token)), key), 0.0);
    }
    std::ranges::sort(groups, [&](Index a, Index b) { return scores[a] > scores[b]; });
    margin = std::min(margin,
                      (scores[groups[kept - 1]] - scores[groups[kept]]) / (scores[groups[0]] - scores[groups.back()]));
    return groups.resize(kept), groups;
  }

  /// Of all heads, over these keys.
  Row attend(Index token, const std::vector<Row>& seen) const {
    Row all;
    for (Index h = 0; h < sinks.size(); ++h) {
      const Row query = stored(normed(row_of(q, token * sinks.size() + h), nullptr, first_position + token));
      Row sum(query.size());
      double mass = std::exp(sinks.values[h]);
      for (const Row& key : seen) {
        const double weight = std::exp(scale * dot(query, key));
        mass += weight;
        for (std::size_t c = 0; c < sum.size(); ++c) sum[c] += weight * key[c];
      }
      for (const double value : turned(sum, -first_position - token)) all.push_back(value / mass);
    }
    return all;
  }

  Array q, keys, gain, frequencies, sinks;
  double eps, scale;
  Compressor pooled = {}, indexer = {};
  Array indexer_q = {}, weights = {};
  Index kept = 0;
  Index first_position = 0;  ///< Of q, in `attend`.
};

}  // namespace ferry::reference
