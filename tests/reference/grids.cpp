// The operators on arrays [batch, channels, ...].
#include <algorithm>
#include <cmath>

#include "tests/reference/tensors.hpp"

namespace ferry::reference {
namespace {

double rounding_unit(const Array& x) { return x.type == Type::f64 ? 0x1p-53 : 0x1p-24; }
double entry_or(const Array& vector, Index i, double otherwise) {
  return vector.values.empty() ? otherwise : vector.values[i];
}
Index elements_from(const Shape& shape, int first) {
  Index count = 1;
  for (int d = first; d < shape.rank(); ++d) count *= shape[d];
  return count;
}

void put_normed(Bounded& result, const Array& x, Index i, long double mean, long double deviation, const Array& gain,
                const Array& bias, double slack) {
  const Index channel = subscripts(x.shape, i)[1];
  const double g = entry_or(gain, channel, 1), b = entry_or(bias, channel, 0);
  result.values.push_back(double((x.values[i] - mean) / deviation * g + b));
  result.bounds.push_back(double((12 * rounding_unit(x) + slack) *
                                 (std::abs(g) * (std::abs(x.values[i]) + std::abs(mean)) / deviation + std::abs(b))));
}

// -1 for a zero.
Index padded_place(Index i, Index extent, Padding mode) {
  while (i < 0 || i >= extent) {
    if (mode == Padding::zeros) return -1;
    if (mode == Padding::replicate || extent == 1) return std::clamp<Index>(i, 0, extent - 1);
    i = mode == Padding::circular ? i + (i < 0 ? extent : -extent) : i < 0 ? -i : 2 * (extent - 1) - i;
  }
  return i;
}

}  // namespace

Bounded group_norm(const Array& x, Index groups, const Array& gain, const Array& bias, double eps) {
  const Index n = elements_from(x.shape, 1) / groups;
  Bounded result;
  for (Index first = 0; first < x.size(); first += n) {
    long double mean = 0, variance = 0;
    for (Index i = first; i < first + n; ++i) mean += x.values[i];
    mean /= n;
    for (Index i = first; i < first + n; ++i) variance += (x.values[i] - mean) * (x.values[i] - mean) / n;
    for (Index i = first; i < first + n; ++i)
      put_normed(result, x, i, mean, std::sqrt(variance + eps), gain, bias, double(n) * double(n) * 0x1p-51);
  }
  return result;
}

Bounded batch_norm(const Array& x, const Array& mean, const Array& variance, const Array& gain, const Array& bias,
                   double eps) {
  Bounded result;
  for (Index i = 0; i < x.size(); ++i) {
    const Index c = subscripts(x.shape, i)[1];
    put_normed(result, x, i, mean.values[c], std::sqrt(variance.values[c] + static_cast<long double>(eps)), gain, bias,
               0);
  }
  return result;
}

Bounded convolve(const Array& x, const Array& filters, const Array& bias, const Window& w, Activation activation,
                 const Shape& out, bool transposed) {
  const Index channels = x.shape[1] / w.groups, group_filters = out[1] / w.groups,
              taps = elements_from(filters.shape, 2);
  const Index volume = elements_from(x.shape, 2);
  Array sums{Type::f64, out};
  std::vector<double> bounds;
  for (Index i = 0; i < sums.size(); ++i) {
    const Shape at = subscripts(out, i);
    long double sum = entry_or(bias, at[1], 0), size = std::abs(sum);
    for (Index t = 0; t < taps; ++t) {
      const Shape tap = subscripts(filters.shape, t);
      Shape from = at;
      from[1] = at[1] / group_filters * channels;
      for (int d = 0; d + 2 < out.rank(); ++d) {
        const Index shift = tap[2 + d] * w.dilation[d] - w.padding[d], o = at[2 + d];
        const Index place = !transposed                      ? o * w.stride[d] + shift
                            : (o - shift) % w.stride[d] == 0 ? (o - shift) / w.stride[d]
                                                             : -1;
        from[2 + d] = padded_place(place, x.shape[2 + d], w.mode);
      }
      if (std::ranges::count(from, -1) > 0) continue;
      for (Index c = 0, first = number_of(x.shape, from); c < channels; ++c) {
        const Index pair = transposed ? (from[1] + c) * group_filters + at[1] % group_filters : at[1] * channels + c;
        const long double term =
            static_cast<long double>(filters.values[pair * taps + t]) * x.values[first + c * volume];
        sum += term, size += std::abs(term);
      }
    }
    sums.values[i] = double(sum), bounds.push_back(double(double(taps * channels + 12) * 3 * rounding_unit(x) * size));
  }
  Bounded result = unary(Unary(activation), sums);
  result.bounds = bounds;
  return result;
}

Bounded pool(Pooling pooling, const Array& x, const Window& w, const Shape& out) {
  const Shape size{std::span{w.size}.first(out.rank() - 2)};
  Bounded result;
  for (Index i = 0; i < elements_from(out, 0); ++i) {
    long double sum = 0, magnitude = 0, most = -HUGE_VAL, count = 0;
    for (Index t = 0; t < elements_from(size, 0); ++t) {
      const Shape tap = subscripts(size, t);
      Shape from = subscripts(out, i);
      bool inside = true, counted = true;
      for (int d = 0; d < size.rank(); ++d) {
        const Index place = from[2 + d] = from[2 + d] * w.stride[d] + tap[d] * w.dilation[d] - w.padding[d];
        inside &= place >= 0 && place < x.shape[2 + d], counted &= place < x.shape[2 + d] + w.padding[d] + w.extra[d];
      }
      count += pooling == Pooling::mean ? inside : counted;
      if (!inside) continue;
      const long double v = x.values[number_of(x.shape, from)];
      sum += v, magnitude += std::abs(v), most = std::max(most, v);
    }
    result.values.push_back(double(pooling == Pooling::max ? most : sum / count));
    result.bounds.push_back(pooling == Pooling::max
                                ? 0
                                : double(double(elements_from(size, 0) + 8) * rounding_unit(x) * magnitude / count));
  }
  return result;
}

// A dimension at a time.
Bounded resize(Interpolation kind, const Array& x, const Shape& out) {
  using enum Interpolation;
  Array now{Type::f64, x.shape, x.values};
  for (int d = 2; d < out.rank(); ++d) {
    Shape shape = now.shape;
    const Index n = shape[d], m = shape[d] = out[d];
    Array next{Type::f64, shape};
    for (Index i = 0; i < next.size(); ++i) {
      Shape at = subscripts(shape, i);
      const Index o = at[d], before = o * n / m;
      const double place = kind == nearest                               ? double(before)
                           : kind == linear_cells || kind == cubic_cells ? (o + 0.5) * n / m - 0.5
                           : m > 1                                       ? double(o) * (n - 1) / (m - 1)
                                                                         : 0;
      for (Index j = Index(place) - 3; j < Index(place) + 4; ++j) {
        const double t = std::abs(place - j), cubic = t < 1   ? 1.25 * t * t * t - 2.25 * t * t + 1
                                                      : t < 2 ? -0.75 * (t - 1) * (t - 2) * (t - 2)
                                                              : 0;
        at[d] = std::clamp<Index>(j, 0, n - 1);
        next.values[i] += (kind >= cubic_cells ? cubic : std::max(1 - t, 0.0)) * now.values[number_of(now.shape, at)];
      }
    }
    now = next;
  }
  double largest = 0;
  for (const double v : x.values) largest = std::max(largest, std::abs(v));
  Bounded result;
  result.values = now.values;
  result.bounds.assign(
      now.values.size(),
      (256 * rounding_unit(x) + 0x1p-48 * double(*std::max_element(x.shape.begin() + 2, x.shape.end()))) * largest);
  return result;
}

}  // namespace ferry::reference
