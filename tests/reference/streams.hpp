// Hyper-connections, from the description in <ferry/streams.hpp>.
#pragma once

#include <algorithm>
#include <cmath>

#include "tests/reference/array.hpp"

namespace ferry::reference {

struct ExactConnection {
  // pre, post and C.
  std::vector<double> weights(const Array& streams, Index token) const {
    const Index n = streams.shape[1], width = projection.columns();
    const double* x = &streams.values[token * width];
    double squares = 0;
    for (Index c = 0; c < width; ++c) squares += x[c] * x[c];
    std::vector<double> w;
    for (Index r = 0; r < projection.rows(); ++r) {
      double z = 0;
      for (Index c = 0; c < width; ++c) z += projection.at(r, c) * x[c];
      const double logit =
          scale.values[std::min<Index>(r / n, 2)] * z / std::sqrt(squares / double(width) + norm_eps) + base.values[r];
      w.push_back(r < n ? 1 / (1 + std::exp(-logit)) + eps : r < 2 * n ? 2 / (1 + std::exp(-logit)) : std::exp(logit));
    }
    const auto divide = [&](Index line_step, Index step, double below, double after) {
      for (Index line = 0; line < n && std::ssize(w) > n; ++line) {
        double sum = 0, *first = &w[2 * n + line * line_step];
        for (Index i = 0; i < n; ++i) sum += first[i * step];
        for (Index i = 0; i < n; ++i) first[i * step] = first[i * step] / (sum + below) + after;
      }
    };
    divide(n, 1, 0, eps), divide(1, n, eps, 0);
    for (Index round = 1; round < rounds; ++round) divide(n, 1, eps, 0), divide(1, n, eps, 0);
    return w;
  }

  Bounded joined(const Array& streams) const {
    const Index n = streams.shape[1], hidden = streams.columns();
    Bounded sums{streams.size() / n};
    for (Index t = 0; t < streams.shape[0]; ++t) {
      const std::vector<double> w = weights(streams, t);
      for (Index i = 0; i < n * hidden; ++i) {
        const double x = streams.values[t * n * hidden + i];
        sums.values[t * hidden + i % hidden] += w[i / hidden] * x;
        sums.bounds[t * hidden + i % hidden] += kWeightError * std::abs(x);
      }
    }
    return sums;
  }

  Bounded mixes(const Array& streams) const {
    Bounded all;
    for (Index t = 0; t < streams.shape[0]; ++t) {
      const std::vector<double> w = weights(streams, t);
      all.values.insert(all.values.end(), w.begin() + streams.shape[1], w.end());
    }
    all.bounds.assign(all.values.size(), kWeightError);
    return all;
  }

  static constexpr double kWeightError = 2e-5;
  Array projection, base, scale;
  double norm_eps = 0.25, eps = 0x1p-7;  // large enough to be seen
  Index rounds = 3;
};

inline Bounded add_to_streams(const Array& y, const Array& mix, const Array& streams) {
  const Index n = streams.shape[1], hidden = streams.columns();
  Bounded sums{streams.size()};
  for (Index at = 0; at < streams.size(); ++at)
    for (Index i = 0, t = at / hidden / n, j = at / hidden % n, c = at % hidden; i <= n; ++i) {
      const double term = mix.at(t, i * n + j) * (i == 0 ? y.at(t, c) : streams.at(t * n + i - 1, c));
      sums.values[at] += term, sums.bounds[at] += double(n + 2) * 0x1p-24 * std::abs(term);
    }
  return sums;
}

}  // namespace ferry::reference
