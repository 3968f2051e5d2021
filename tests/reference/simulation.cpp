// The operators that also take f64.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "tests/reference/operators.hpp"

namespace ferry::reference {
namespace {

using Long = long double;

double unit_of(const Array& x) { return x.type == Type::f64 ? 0x1p-53 : 0x1p-24; }

void put(Bounded& result, Long value, Long bound) {
  result.values.push_back(double(value));
  result.bounds.push_back(double(bound));
}

Long activated(Activation activation, Long v) {
  const Long cubic = std::sqrt(2 / std::numbers::pi_v<Long>) * (v + 0.044715L * v * v * v);
  const Long all[] = {v,
                      std::max<Long>(v, 0),
                      v * std::erfc(-v / std::numbers::sqrt2_v<Long>) / 2,
                      v / (1 + std::exp(-2 * cubic)),
                      std::tanh(v),
                      v / (1 + std::exp(-v))};
  return all[int(activation)];
}

}  // namespace

Bounded gemm(double alpha, const Array& a, const Array& b, double beta, const Array& c) {
  Bounded result;
  for (Index i = 0; i < c.shape[0]; ++i)
    for (Index j = 0; j < c.shape[1]; ++j) {
      Long sum = beta == 0 ? 0 : Long{beta} * c.at(i, j), size = std::abs(sum);
      for (Index p = 0; p < a.columns() && alpha != 0; ++p) {
        const Long term = Long{alpha} * a.at(i, p) * b.at(p, j);
        sum += term, size += std::abs(term);
      }
      put(result, sum, (a.columns() + 4) * 2 * unit_of(a) * size);
    }
  return result;
}

Bounded reduce(Reduction reduction, const Array& x) {
  Bounded result;
  for (Index row = 0; row < x.rows(); ++row) {
    Long sum = 0, size = 0, squares = 0, most = -HUGE_VAL, least = HUGE_VAL;
    for (Index j = 0; j < x.columns(); ++j) {
      const Long v = x.at(row, j);
      sum += v, size += std::abs(v), squares += v * v, most = std::max(most, v), least = std::min(least, v);
    }
    const double slack = (x.columns() + 2) * unit_of(x);
    if (reduction == Reduction::sum) put(result, sum, slack * size);
    if (reduction == Reduction::sum_of_squares) put(result, squares, slack * squares);
    if (reduction == Reduction::max) put(result, most, 0);
    if (reduction == Reduction::min) put(result, least, 0);
    if (reduction == Reduction::max_abs) put(result, std::max({most, -least, Long{0}}), 0);
  }
  return result;
}

Bounded softmax(const Array& x) {
  Bounded result;
  for (Index row = 0; row < x.rows(); ++row) {
    Long most = -HUGE_VAL, least = HUGE_VAL, mass = 0;
    for (const double v : x[row].values)
      if (std::isfinite(v)) most = std::max<Long>(most, v), least = std::min<Long>(least, v);
    for (const double v : x[row].values) mass += std::isfinite(v) ? std::exp(v - most) : 0;
    for (const double v : x[row].values) {
      const Long p = std::isfinite(v) ? std::exp(v - most) / mass : 0;
      put(result, p, p == 0 ? 0 : (x.columns() + 2 * (most - least) + 16) * unit_of(x) * p);
    }
  }
  return result;
}

Bounded bias_activate(const Array& x, const Array& bias, Activation activation) {
  Bounded result;
  for (Index i = 0; i < x.size(); ++i) {
    const Long v = Long{x.values[i]} + (bias.values.empty() ? 0 : bias.values[i % x.columns()]);
    put(result, activated(activation, v), 8 * unit_of(x) * std::abs(v));
  }
  return result;
}

Bounded dense(const Array& x, const Array& weights, const Array& bias, Activation activation, const Array& addend) {
  Bounded result;
  for (Index t = 0; t < x.rows(); ++t)
    for (Index n = 0; n < weights.rows(); ++n) {
      Long sum = bias.values[n], size = std::abs(sum);
      for (Index c = 0; c < x.columns(); ++c)
        sum += Long{x.at(t, c)} * weights.at(n, c), size += std::abs(x.at(t, c) * weights.at(n, c));
      put(result, activated(activation, sum) + addend.at(t, n),
          unit_of(x) * ((x.columns() + 12) * 3 * size + 2 * std::abs(addend.at(t, n))));
    }
  return result;
}

Bounded multi_head(const Array& q, const Array& k, const Array& v, Index seen, double scale) {
  const Index heads = q.shape[0], key_heads = k.shape[1];
  Bounded result;
  for (Index h = 0; h < heads; ++h) {
    const auto row = [&](Index key) { return key * key_heads + h * key_heads / heads; };
    std::vector<Long> weights;
    Long largest_size = 0, mass = 0;
    for (Index s = 0; s < seen; ++s) {
      Long dot = 0, size = 0;
      for (Index j = 0; j < q.columns(); ++j)
        dot += Long{q.at(h, j)} * k.at(row(s), j), size += std::abs(q.at(h, j) * k.at(row(s), j));
      mass += weights.emplace_back(std::exp(scale * dot));
      largest_size = std::max(largest_size, std::abs(scale) * size);
    }
    for (Index j = 0; j < v.columns(); ++j) {
      Long sum = 0, size = 0;
      for (Index s = 0; s < seen; ++s)
        sum += weights[s] / mass * v.at(row(s), j), size += weights[s] / mass * std::abs(v.at(row(s), j));
      put(result, sum, (4 * (q.columns() + 8) * largest_size + seen + 32) * 2 * unit_of(q) * size);
    }
  }
  return result;
}

}  // namespace ferry::reference
