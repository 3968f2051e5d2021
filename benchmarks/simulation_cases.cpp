// The operators that also take f64.
#include <ferry/gemm.hpp>
#include <ferry/norm.hpp>

#include <fmt/core.h>

#include "benchmarks/case.hpp"

namespace ferry::bench {
namespace {

Case gemm_case(Type type, Index size, const Widths& w) {
  const Index n = w.scaled(size);
  return {fmt::format("gemm/{}/size{}", name_of(type), size), 3.0 * n * n * size_of(type), 2.0 * n * n * n,
          [=](Data& d, Index sets) {
            const View a = d.normal(type, {sets, n, n}), b = d.normal(type, a.extents()),
                       c = d.output(type, a.extents());
            const auto error = [=, &d] {
              const Array right = d.fetch(b[0]);
              double worst = 0;
              for (const Index row : sample_of(n)) {
                const Array result = d.fetch(c[0].slice(0, row, 1));
                worst = std::max(
                    worst, worst_ratio(result, reference::gemm(1, d.fetch(a[0].slice(0, row, 1)), right, 0, result)));
              }
              return worst;
            };
            return Work{[=, &d](Index s) { gemm(d.ctx, 1, a[s], b[s], 0, c[s]); }, error};
          },
          type};
}

Case dense_case(const Widths& w) {
  const Index tokens = w.scaled(65536), width = 256;
  return {"dense/f32/tokens65536", 4.0 * width * (2 * tokens + width), 2.0 * tokens * width * width,
          [=](Data& d, Index sets) {
            const View x = d.normal(Type::f32, {sets, tokens, width}), out = d.output(Type::f32, x.extents());
            const View weights = d.normal(Type::f32, {width, width}), bias = d.normal(Type::f32, {width});
            const auto error = [=, &d] {
              double worst = 0;
              for (const Index row : sample_of(tokens)) {
                const Array in = d.fetch(x[0].slice(0, row, 1));
                worst = std::max(
                    worst, worst_ratio(d.fetch(out[0][row]),
                                       reference::dense(in, d.fetch(weights), d.fetch(bias), Activation::gelu, in)));
              }
              return worst;
            };
            return Work{[=, &d](Index s) { dense(d.ctx, x[s], weights, bias, Activation::gelu, x[s], out[s]); }, error};
          },
          Type::f32};
}

// `apply(ctx, x, a vector of a row's length, out)`, and `exact` of a row and that vector.
template <class Apply, class Exact>
Case rows_case(const char* op, Index rows, Index columns, const Widths& w, Apply apply, Exact exact) {
  const Index m = w.scaled(rows), n = w.scaled(columns);
  return {fmt::format("{}/f64/rows{}/columns{}", op, rows, columns), 16.0 * m * n, 4.0 * m * n,
          [=](Data& d, Index sets) {
            const View x = d.normal(Type::f64, {sets, m, n}), out = d.output(Type::f64, x.extents());
            const View vector = d.normal(Type::f64, {n});
            const auto error = [=, &d] {
              double worst = 0;
              for (const Index row : sample_of(m))
                worst = std::max(
                    worst, worst_ratio(d.fetch(out[0][row]), exact(d.fetch(x[0].slice(0, row, 1)), d.fetch(vector))));
              return worst;
            };
            return Work{[=, &d](Index s) { apply(d.ctx, x[s], vector, out[s]); }, error};
          },
          Type::f64};
}

Case reduce_case(Index columns, const Widths& w) {
  const Index n = w.scaled(w.scaled(columns));
  return {fmt::format("reduce/f64/columns{}", columns), 8.0 * n, double(n),
          [=](Data& d, Index sets) {
            const View x = d.normal(Type::f64, {sets, 1, n}), out = d.output(Type::f64, {sets, 1});
            return Work{
                [=, &d](Index s) { reduce(d.ctx, Reduction::sum, x[s], out[s]); },
                [=, &d] { return worst_ratio(d.fetch(out[0]), reference::reduce(Reduction::sum, d.fetch(x[0]))); }};
          },
          Type::f64};
}

// Causal, with 32 heads of 128 on 8 of keys.
Case multi_head_case(Index queries, Index keys, const Widths& w) {
  const Index t = w.scaled(queries), s = w.scaled(keys), heads = w.heads / 2, key_heads = (heads + 3) / 4, width = 128;
  return {
      fmt::format("multi_head_attention/queries{}/keys{}", queries, keys), 4.0 * width * (t * heads + s * key_heads),
      4.0 * width * heads * t * (s - (t - 1) / 2.0), [=](Data& d, Index sets) {
        const View q = d.normal(Type::bf16, {sets, t, heads, width}), out = d.output(Type::bf16, q.extents());
        const View k = d.normal(Type::bf16, {sets, s, key_heads, width}), v = d.normal(Type::bf16, k.extents());
        const auto call = [=, &d](Index set) {
          const auto one = [&](const View& all) { return all.slice(0, set, 1); };
          multi_head_attention(d.ctx, one(q), one(k), one(v), 0.125, Mask::causal, one(out));
        };
        const auto error = [=, &d] {
          return worst_ratio(d.fetch(out[0][t / 2]), reference::multi_head(d.fetch(q[0][t / 2]), d.fetch(k[0]),
                                                                           d.fetch(v[0]), t / 2 + 1 + s - t, 0.125));
        };
        return Work{call, error};
      }};
}

reference::Bounded rms_norm_in_f64(const Array& x, const Array& gain) {
  reference::Bounded exact = reference::rms_norm(x, gain, 1e-5);
  for (double& bound : exact.bounds) bound *= 0x1p-29;
  return exact;
}

}  // namespace

void add_simulation_cases(std::vector<Case>& cases, const Widths& w) {
  cases.insert(
      cases.end(),
      {gemm_case(Type::f64, 4096, w), gemm_case(Type::f32, 4096, w), gemm_case(Type::bf16, 4096, w), dense_case(w),
       reduce_case(1 << 25, w),
       rows_case(
           "softmax", 32768, 1024, w, [](Context& ctx, auto x, auto, auto out) { softmax(ctx, x, out); },
           [](const Array& x, const Array&) { return reference::softmax(x); }),
       rows_case(
           "rms_norm", 32768, 1024, w,
           [](Context& ctx, auto x, auto gain, auto out) { rms_norm(ctx, x, gain, 1e-5, out); }, rms_norm_in_f64),
       rows_case(
           "bias_activate", 32768, 1024, w,
           [](Context& ctx, auto x, auto bias, auto out) { bias_activate(ctx, x, bias, Activation::gelu, out); },
           [](const Array& x, const Array& bias) { return reference::bias_activate(x, bias, Activation::gelu); }),
       multi_head_case(1, 4096, w), multi_head_case(1024, 1024, w)});
}

}  // namespace ferry::bench
