#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/reference/operators.hpp"

namespace ferry::reference {
namespace {

std::vector<double> without_nan(std::span<const double> scores) {
  std::vector<double> clean{scores.begin(), scores.end()};
  for (double& score : clean) score = std::isnan(score) ? -HUGE_VAL : score;
  return clean;
}

// Positions from the largest score down, the lower first among equals.
std::vector<Index> ranking(const std::vector<double>& scores) {
  std::vector<Index> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](Index a, Index b) { return scores[a] != scores[b] ? scores[a] > scores[b] : a < b; });
  return order;
}

std::vector<double> softmax(std::vector<double> logits, double temperature) {
  const double largest = *std::max_element(logits.begin(), logits.end());
  for (double& v : logits) v = v == -HUGE_VAL ? 0 : v == largest ? 1 : std::exp((v - largest) / temperature);
  const double sum = std::accumulate(logits.begin(), logits.end(), 0.0);
  for (double& v : logits) v = sum > 0 ? v / sum : 0;
  return logits;
}

void close_weak_groups(std::vector<double>& keys, const Routing& routing) {
  const Index members = std::ssize(keys) / routing.groups;
  std::vector<double> merits;
  for (Index g = 0; g < routing.groups; ++g) {
    std::vector<double> group{keys.begin() + g * members, keys.begin() + (g + 1) * members};
    std::sort(group.rbegin(), group.rend());
    merits.push_back(group[0] + (routing.scoring != Scoring::softmax && members > 1 ? group[1] : 0));
  }
  const std::vector<Index> order = ranking(merits);
  for (Index n = routing.kept_groups; n < routing.groups; ++n)
    std::fill_n(keys.begin() + order[n] * members, members, -HUGE_VAL);
}

}  // namespace

std::vector<double> top_k(std::span<const double> scores, Index k) {
  const std::vector<Index> order = ranking(without_nan(scores));
  std::vector<double> winners{order.begin(), order.begin() + std::min(k, std::ssize(order))};
  std::sort(winners.begin(), winners.end());
  winners.resize(k, -1);
  return winners;
}

Route route(const Array& logits, const Array& bias, const Routing& routing, Index k) {
  const Index experts = logits.columns();
  Route result;
  for (Index t = 0; t < logits.rows(); ++t) {
    std::vector<double> p = without_nan(logits[t].values);
    double error = 8 * 0x1p-24;
    if (routing.scoring == Scoring::softmax) {
      const auto [least, most] = std::minmax_element(p.begin(), p.end());
      error = (experts + 2 * (*most - *least) + 16) * 0x1p-24;
      p = softmax(p, 1);
    } else {
      for (double& v : p)
        v = routing.scoring == Scoring::sigmoid ? 1 / (1 + std::exp(-v)) : std::sqrt(std::log1p(std::exp(v)));
    }
    std::vector<double> keys = p;
    for (Index e = 0; e < bias.size(); ++e) keys[e] += bias.values[e];
    close_weak_groups(keys, routing);
    const std::vector<Index> order = ranking(keys);
    double sum = 1e-20;
    for (Index j = 0; j < k; ++j) sum += p[order[j]];
    for (Index j = 0; j < k; ++j) {
      const double weight = routing.scale * p[order[j]] / (routing.normalize ? sum : 1);
      result.ids.push_back(double(order[j]));
      result.weights.values.push_back(weight);
      result.weights.bounds.push_back(weight * (2 * error + (k + 2) * 0x1p-24));
    }
  }
  return result;
}

std::vector<double> distribution(std::span<const double> raw, const Sampling& sampling) {
  std::vector<double> logits = without_nan(raw);
  const std::vector<Index> order = ranking(logits);
  if (sampling.effective_temperature() == 0 || logits[order[0]] == -HUGE_VAL) {
    std::vector<double> certain(logits.size());
    certain[order[0]] = 1;
    return certain;
  }
  const auto drop_below = [&](double least) {
    for (double& logit : logits) logit = logit < least ? -HUGE_VAL : logit;
  };
  if (sampling.top_k > 0) drop_below(logits[order[std::min(sampling.top_k, std::ssize(order)) - 1]]);
  const std::vector<double> p = softmax(logits, sampling.effective_temperature());
  std::size_t last = 0;
  for (double mass = p[order[0]]; mass < sampling.top_p && last + 1 < order.size();) mass += p[order[++last]];
  if (sampling.top_p < 1) drop_below(logits[order[last]]);
  for (std::size_t v = 0; v < p.size(); ++v)
    if (p[v] < sampling.min_p * p[order[0]]) logits[v] = -HUGE_VAL;
  return softmax(logits, sampling.effective_temperature());
}

}  // namespace ferry::reference
