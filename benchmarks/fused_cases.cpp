// The fused operators of a decode step that have no cases beside their parts'.
#include <ferry/fused.hpp>

#include <fmt/core.h>

#include <cmath>

#include "benchmarks/case.hpp"

namespace ferry::bench {
namespace {

constexpr float kFusedEps = 1e-5f;

double norm_error(const Data& d, const ConstView& x, const ConstView& gain, const ConstView& out) {
  return reference::worst_ratio(d.fetch(out), reference::rms_norm(d.fetch(x), d.fetch(gain), kFusedEps));
}

// The residual has grown with every call, so its sum is checked over one call more.
Case residual_case(bool sums, Index count, const Widths& w) {
  const Index tokens = w.scaled(count), k = sums ? w.experts_a_token + 1 : 1, last = tokens - 1;
  return {fmt::format("{}/tokens{}", sums ? "sum_rms_norm" : "add_rms_norm_twice", count),
          2.0 * tokens * w.hidden * (k + (sums ? 3 : 4)), 0, [=](Data& d, Index sets) {
            const View y = d.normal(Type::bf16, {sets, tokens, k, w.hidden}), gain = d.normal(Type::bf16, {w.hidden});
            const View mix = d.normal(Type::f32, {tokens, k}, sums, !sums);
            const View residual = d.normal(Type::bf16, {sets, tokens, w.hidden});
            const View out = d.output(Type::bf16, residual.extents()),
                       second = sums ? out : d.output(Type::bf16, out.extents());
            const auto call = [=, &d](Index s) {
              if (sums) return sum_rms_norm(d.ctx, y[s], mix, {}, residual[s], gain, kFusedEps, out[s]);
              add_rms_norm_twice(d.ctx, y[s].reshape({tokens, w.hidden}), residual[s], gain, gain, kFusedEps, out[s],
                                 second[s]);
            };
            const auto error = [=, &d] {
              const auto row = [&](const View& array) { return array.slice(0, last, 1); };
              const auto sum =
                  reference::weighted_sum(d.fetch(row(y[0])), d.fetch(row(mix)), d.fetch(row(residual[0])));
              call(0);
              return std::max({reference::worst_row_error(d.fetch(row(residual[0])), sum.values) / 0x1p-7,
                               norm_error(d, row(residual[0]), gain, row(out[0])),
                               sums ? 0 : norm_error(d, row(out[0]), gain, row(second[0]))});
            };
            return Work{call, error};
          }};
}

double mlp_error(const Data& d, const ConstView& x, const Experts& stack, Index e, const ConstView& out) {
  const auto one = [&](const Weights& matrices) { return d.fetch(matrix_of(matrices, e)); };
  return reference::worst_row_error(d.fetch(out),
                                    reference::expert(d.fetch(x), one(stack.gate), one(stack.up), one(stack.down))) /
         (d.used_fp8_activations() ? 0x1p-3 : 0x1p-7);
}

Experts stack_of(Data& d, Type type, Index count, const Widths& w) {
  return {d.weights(type, count, w.inner, w.hidden), d.weights(type, count, w.inner, w.hidden),
          d.weights(type, count, w.hidden, w.inner)};
}

// GLM's shared expert.
Case mlp_case(const Widths& w) {
  const double weights = 3.0 * w.hidden * w.inner;
  return {"mlp/fp8/tokens1", weights, 2 * weights, [=](Data& d, Index sets) {
            const Experts stack = stack_of(d, Type::e4m3, sets, w);
            const View x = d.normal(Type::bf16, {1, w.hidden}), out = d.output(Type::bf16, {sets, 1, w.hidden});
            const auto call = [=, &d](Index s) {
              mlp(d.ctx, x, {matrix_of(stack.gate, s), matrix_of(stack.up, s), matrix_of(stack.down, s)}, out[s]);
            };
            return Work{call, [=, &d] { return mlp_error(d, x, stack, 0, out[0]); }};
          }};
}

// Each set has a router of its own, and so other experts.
Case routed_case(const Widths& w) {
  const double weights = 3.0 * w.hidden * w.inner * w.experts_a_token;
  return {"routed_moe/mxfp4/tokens1", weights * bytes_a_weight(Type::e2m1x2) + 2.0 * w.experts * w.hidden, 2 * weights,
          [=](Data& d, Index sets) {
            const Experts stack = stack_of(d, Type::e2m1x2, w.experts, w);
            const Weights routers = d.weights(Type::bf16, sets, w.experts, w.hidden);
            const View x = d.normal(Type::bf16, {1, w.hidden}), ids = d.output(Type::i32, {sets, 1, w.experts_a_token});
            const View mix = d.output(Type::f32, ids.extents());
            const View out = d.output(Type::bf16, {sets, 1, w.experts_a_token, w.hidden});
            const auto error = [=, &d] {
              const auto best =
                  Index(reference::top_k(reference::linear(d.fetch(x), d.fetch(matrix_of(routers, 0))).values, 1)[0]);
              return mlp_error(d, x, stack, best, out[0][0][0]);
            };
            return Work{[=, &d](Index s) { moe(d.ctx, x, matrix_of(routers, s), {}, stack, ids[s], mix[s], out[s]); },
                        error};
          }};
}

Case eh_proj_case(const Widths& w) {
  const double weights = 2.0 * w.hidden * w.hidden;
  return {"eh_proj/tokens1", 2 * weights, 2 * weights, [=](Data& d, Index sets) {
            const Weights matrices = d.weights(Type::bf16, sets, w.hidden, 2 * w.hidden);
            const View x = d.normal(Type::bf16, {1, 2 * w.hidden}), gain = d.normal(Type::bf16, {w.hidden});
            const View residual = d.output(Type::bf16, {sets, 1, w.hidden}),
                       out = d.output(Type::bf16, residual.extents());
            const auto error = [=, &d] {
              return std::max(norm_error(d, residual[0], gain, out[0]),
                              reference::worst_ratio(d.fetch(residual[0]),
                                                     reference::linear(d.fetch(x), d.fetch(matrix_of(matrices, 0)))));
            };
            return Work{
                [=, &d](Index s) { eh_proj(d.ctx, x, matrix_of(matrices, s), gain, kFusedEps, residual[s], out[s]); },
                error};
          }};
}

}  // namespace

void add_fused_cases(std::vector<Case>& cases, const Widths& w) {
  cases.insert(cases.end(), {residual_case(true, 1, w), residual_case(true, 4096, w), residual_case(false, 1, w),
                             mlp_case(w), routed_case(w), eh_proj_case(w)});
}

}  // namespace ferry::bench
