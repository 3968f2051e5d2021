// The loops of `RealLoops` that take one row at a time.
#pragma once

#include <cmath>

#include "ops/common/shrink.hpp"
#include "ops/host/functions.hpp"

namespace ferry::host {
namespace {

template <class Isa, class Real>
struct RowLoops {
  using S = Vectors<Isa, Real>;
  using F = Functions<Isa, Real>;
  using V = typename S::V;

  static FERRY_HOST_TARGET void finish(const Part& x, Index rows, Index columns, const Epilogue& e) {
    const Real alpha = Real(e.alpha), beta = Real(e.beta);
    const Activation activation = e.activation;
    const bool has_runs = beta == 0 && e.out.column == 1 && e.bias.column == 1 && e.addend.column == 1;
    const bool plain = has_runs && !e.bias && !e.addend && activation == Activation::identity;
    const Index blocks = has_runs ? columns - columns % S::kBlock : 0;
    for (Index i = 0; i < rows; ++i) {
      const Part from = x.at(i), out = e.out.at(i), bias = e.bias.at(i), addend = e.addend.at(i);
      for (Index j = 0; j < blocks; j += S::kBlock) {
        typename S::Block block = {};
        S::read(from, j, block, [&](V&, V v) FERRY_HOST_INLINED { return alpha * v; });
        if (bias) S::read(bias, j, block, [](V sum, V v) FERRY_HOST_INLINED { return sum + v; });
        F::activate(activation, block);
        if (addend) S::read(addend, j, block, [](V sum, V v) FERRY_HOST_INLINED { return sum + v; });
        S::write(out, j, block);
      }
      S::each(columns - blocks, [&](Index j, auto count) FERRY_HOST_INLINED {
        V v[] = {alpha * S::load(from, j += blocks, count)};
        if (plain) return S::store(out, j, count, v[0]);
        if (beta != 0) v[0] = S::fma(S::all(beta), S::load_strided(out, j, count), v[0]);
        if (bias) v[0] += S::load_strided(bias, j, count);
        F::activate(activation, v);
        S::store_strided(out, j, count, addend ? v[0] + S::load_strided(addend, j, count) : v[0]);
      });
    }
  }

  static FERRY_HOST_TARGET void swiglu(const Part& gates, const Part& ups, Index rows, Index columns, const Glu& glu,
                                       const Part& outs) {
    const V slope = S::all(glu.slope), limit = S::all(glu.limit), offset = S::all(glu.offset);
    for (Index i = 0; i < rows; ++i) {
      const Part gate = gates.at(i), up = ups.at(i), out = outs.at(i);
      S::each(columns, [&](Index j, auto count) FERRY_HOST_INLINED {
        prefetch_run(gate, j), prefetch_run(up, j), prefetch_run(out, j);
        const V g = S::load(gate, j, count), u = S::max(S::load(up, j, count), -limit), kept = g > limit ? limit : g;
        S::store(out, j, count, F::gated(kept, slope * kept) * ((u > limit ? limit : u) + offset));
      });
    }
  }

  // The exponentials wait in `out`, or on the stack where that would round them. A longer row finds them twice.
  static FERRY_HOST_TARGET void softmax(const Part& x, Index rows, Index columns, const Part& outs) {
    constexpr Index kKept = 4096;
    alignas(64) Real own[kKept];
    for (Index i = 0; i < rows; ++i) {
      const Part from = x.at(i), out = outs.at(i);
      Real* kept = columns <= kKept ? own : out.type == type_of<Real>() ? reinterpret_cast<Real*>(out.data) : nullptr;
      const Index size = size_of(x.type), next = x.row * size;
      const V peak =
          S::largest(columns, [&](Index j, auto count) FERRY_HOST_INLINED { return S::load(from, j, count); });
      const V base = peak == -S::kHuge ? V{} : peak;
      const V mass = S::sum(columns, [&](Index j, auto count) FERRY_HOST_INLINED {
        const V term = F::exp(S::load(from, j, count) - base);
        if (kept == own) {
          prefetch(from.data, next + j * size), prefetch(out.data, j * size), S::store(own + j, term);
        } else if (kept) {
          S::store(kept + j, term, count);
        }
        return term;
      });
      const V inverse = mass == 0 ? V{} : 1 / mass;
      S::each(columns, [&](Index j, auto count) FERRY_HOST_INLINED {
        S::store(out, j, count, inverse * (kept ? S::load(kept + j, count) : F::exp(S::load(from, j, count) - base)));
      });
    }
  }

  // A minimum is the maximum of the negated entries.
  static FERRY_HOST_TARGET void reduce(Reduction kind, const Part& x, Index rows, Index columns, Real* out) {
    using Bits = typename S::Bits;
    const Bits sign = Bits(S::all(-0.0f)), flipped = kind == Reduction::min ? sign : Bits{};
    const Bits kept = kind == Reduction::max_abs ? ~sign : ~Bits{};
    for (Index i = 0; i < rows; ++i) {
      const Part row = x.at(i);
      if (kind == Reduction::sum || kind == Reduction::sum_of_squares) {
        out[i] = S::sum(columns, [&](Index j, auto count) FERRY_HOST_INLINED {
          prefetch_run(row, j);
          const V v = S::load(row, j, count);
          return kind == Reduction::sum ? v : v * v;
        })[0];
      } else {
        const V peak = S::fold(
            columns, kind == Reduction::max_abs ? 0 : -S::kHuge,
            [&](Index j, auto count) FERRY_HOST_INLINED {
              prefetch_run(row, j);
              return V((Bits(S::load(row, j, count)) & kept) ^ flipped);
            },
            [](V a, V b)
                FERRY_HOST_INLINED { return b == b ? S::max(a, b) : b; });  // NOLINT(misc-redundant-expression)
        out[i] = V(Bits(peak) ^ flipped)[0];
      }
    }
  }

  static FERRY_HOST_TARGET void weighted_sum(const Part& terms, const Real* weights, Index rows, Index columns,
                                             const Part& addends, const Part& outs) {
    const Part x = terms, addend = addends, out = outs;
    S::each(columns, [&](Index j, auto count) FERRY_HOST_INLINED {
      V sum = {};
      for (Index i = 0; i < rows; ++i) sum = S::fma(S::all(weights[i]), S::load(x, i * x.row + j, count), sum);
      S::store(out, j, count, addend ? sum + S::load(addend, j, count) : sum);
    });
  }

  static FERRY_HOST_TARGET Index list_above(const Part& from, Index columns, Real bar, std::int32_t* positions,
                                            Real* values) {
    const Part row = from;
    Index listed = 0;
    for (Index first = 0; first < columns; first += kStep) {
      alignas(64) Real step[kStep];
      const Index length = lesser(kStep, columns - first);
      const V peak = S::largest(length, [&](Index j, auto count) FERRY_HOST_INLINED {
        const V v = S::load(row, first + j, count);
        return prefetch_run(row, first + j), S::store(step + j, v), v;
      });
      if (peak[0] <= bar) continue;
      for (Index j = 0; j < length; ++j)
        positions[listed] = std::int32_t(first + j), values[listed] = step[j], listed += step[j] > bar;
    }
    return listed;
  }

  static FERRY_HOST_TARGET void norm(const Norm& n, Index rows, Index columns) {
    const Part gain = n.gain, bias = n.bias;
    const Index size = size_of(n.x.type), next = n.x.row * size;
    for (Index i = 0; i < rows; ++i) {
      const Part x = n.x.at(i), residual = n.residual.at(i), out = n.out.at(i), in = residual ? residual : x;
      if (residual) {
        S::each(columns, [&](Index j, auto count) FERRY_HOST_INLINED {
          S::store(residual, j, count, S::load(residual, j, count) + S::load(x, j, count));
        });
      }
      Real shrink = 1, mean = 0, variance = 0;
      const auto centred = [&](Index j, auto count) FERRY_HOST_INLINED {
        return S::fma(S::load(in, j, count), S::all(shrink), S::all(-mean));
      };
      for (;; shrink = S::kDouble ? kShrinkF64 : kShrink, mean = 0) {
        if (bias) mean = S::sum(columns, centred)[0] / Real(columns);
        variance = S::sum(columns,
                          [&](Index j, auto count) FERRY_HOST_INLINED {
                            const V deviation = centred(j, count);
                            return deviation * deviation;
                          })[0] /
                   Real(columns);
        if (variance < S::kHuge || shrink < 1) break;
      }
      const Real scale = inverse_deviation(variance, Real(n.eps), shrink);
      S::each(columns, [&](Index j, auto count) FERRY_HOST_INLINED {
        prefetch(x.data, next + j * size);
        const V scaled = centred(j, count) * scale * S::load(gain, j, count);
        S::store(out, j, count, bias ? scaled + S::load(bias, j, count) : scaled);
      });
    }
  }
};

}  // namespace
}  // namespace ferry::host
