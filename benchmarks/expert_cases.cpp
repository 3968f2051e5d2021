// The expert layer.
#include <ferry/moe.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "benchmarks/case.hpp"
#include "benchmarks/routing.hpp"

namespace ferry::bench {
namespace {

// From tokens, ids and routing weights to the summed output, with no router and no shared expert. `law` goes into the
// name. Every set's routing touches the same number of experts, and only those count as bytes. It asks for FP8
// activations where they are faster.
Case layer_case(Type type, Index count, const Widths& w, const Traffic& traffic, const std::string& law = "") {
  const Index tokens = w.scaled(count), k = w.experts_a_token, touched = traffic.touched(tokens);
  const double weights = 3.0 * w.hidden * w.inner;
  return {fmt::format("moe/{}/{}tokens{}", format_name(type), law, count),
          touched * weights * bytes_a_weight(type) + 4.0 * tokens * w.hidden,
          2 * weights * tokens * k,
          [=](Data& d, Index sets) {
            // The sets share the weights, which no cache holds, and differ in their routing.
            const Experts layer{d.weights(type, w.experts, w.inner, w.hidden),
                                d.weights(type, w.experts, w.inner, w.hidden),
                                d.weights(type, w.experts, w.hidden, w.inner)};
            const View x = d.normal(Type::bf16, {sets, tokens, w.hidden}), out = d.output(Type::bf16, x.extents());
            const View mix = d.normal(Type::f32, {sets, tokens, k});
            const View y = d.output(Type::bf16, {sets, tokens, k, w.hidden});
            std::vector<View> ids(sets);
            for (View& set : ids) set = d.from(traffic.draw(d.random, tokens, touched));
            const auto call = [=, &d](Index s) {
              experts(d.ctx, x[s], ids[s], layer, y[s]);
              weighted_sum(d.ctx, y[s], mix[s], {}, out[s]);
            };
            const auto error = [=, &d] {
              const double bound = d.used_fp8_activations() ? 0x1p-3 : 0x1p-7;
              double worst = 0;
              for (const Index pair : sample_of(tokens * k)) {
                const Index t = pair / k;
                const auto e = Index(d.fetch(ids[0]).values[pair]);
                const auto exact =
                    reference::expert(d.fetch(x[0][t]), d.fetch(matrix_of(layer.gate, e)),
                                      d.fetch(matrix_of(layer.up, e)), d.fetch(matrix_of(layer.down, e)));
                const auto sum = reference::weighted_sum(d.fetch(y[0].slice(0, t, 1)), d.fetch(mix[0][t]), {});
                worst = std::max({worst, reference::worst_row_error(d.fetch(y[0][t][pair % k]), exact) / bound,
                                  reference::worst_ratio(d.fetch(out[0][t]), sum)});
              }
              return worst;
            };
            return Work{call, error};
          },
          Type::bf16,
          false,
          Activations::automatic};
}

// DeepSeek-V3, GLM-4.7-Flash, and GLM-5 on one rank in eight.
std::vector<std::pair<std::string, Widths>> other_models(const Widths& w) {
  const auto with = [&](Index hidden, Index inner, Index experts, Index k) {
    Widths other = w;
    if (w.divisor == 1)
      std::tie(other.hidden, other.inner, other.experts, other.experts_a_token) = std::tie(hidden, inner, experts, k);
    return other;
  };
  return {{"deepseek_v3/", with(7168, 2048, 256, 8)},
          {"flash/", with(2048, 1536, 64, 4)},
          {"eighth/", with(6144, 256, 256, 8)}};
}

Case route_case(Index count, const Widths& w) {
  const Index tokens = w.scaled(count), k = w.experts_a_token;
  return {fmt::format("route/tokens{}", count), tokens * (4.0 * w.experts + 8.0 * k), 0, [=](Data& d, Index sets) {
            const View logits = d.normal(Type::f32, {sets, tokens, w.experts});
            const View ids = d.output(Type::i32, {sets, tokens, k}), mix = d.output(Type::f32, ids.extents());
            const Routing form{.bias = d.normal(Type::f32, {w.experts}, 0.1f), .scale = 2.5f};
            const auto error = [=, &d] {
              double worst = 0;
              for (const Index t : sample_of(tokens)) {
                const auto expected = reference::route(d.fetch(logits[0].slice(0, t, 1)), d.fetch(form.bias), form, k);
                if (d.fetch(ids[0][t]).values != expected.ids) return HUGE_VAL;
                worst = std::max(worst, reference::worst_ratio(d.fetch(mix[0][t]), expected.weights));
              }
              return worst;
            };
            return Work{[=, &d](Index s) { route(d.ctx, logits[s], form, ids[s], mix[s]); }, error};
          }};
}

Case sum_case(Index count, const Widths& w) {
  const Index tokens = w.scaled(count), k = w.experts_a_token;
  return {fmt::format("weighted_sum/tokens{}", count), 2.0 * tokens * (k + 1) * w.hidden, 2.0 * tokens * k * w.hidden,
          [=](Data& d, Index sets) {
            const View y = d.normal(Type::bf16, {sets, tokens, k, w.hidden}), mix = d.normal(Type::f32, {tokens, k});
            const View out = d.output(Type::bf16, {sets, tokens, w.hidden});
            const auto error = [=, &d] {
              const Index t = tokens - 1;
              return reference::worst_ratio(d.fetch(out[0][t]),
                                            reference::weighted_sum(d.fetch(y[0].slice(0, t, 1)), d.fetch(mix[t]), {}));
            };
            return Work{[=, &d](Index s) { weighted_sum(d.ctx, y[s], mix, {}, out[s]); }, error};
          }};
}

}  // namespace

void add_expert_cases(std::vector<Case>& cases, const Widths& w) {
  const Traffic uniform = Traffic::uniform(w.experts, w.experts_a_token);
  const Traffic zipf = Traffic::zipf(w.experts, w.experts_a_token, 1);
  cases.push_back(portable(layer_case(Type::e2m1x2, 16, w, uniform)));
  for (const Type type : {Type::e2m1x2, Type::e4m3, Type::bf16})
    for (const Index tokens : {1, 16, 64, 256, 4096}) cases.push_back(layer_case(type, tokens, w, uniform));
  for (const Type type : {Type::e2m1x2, Type::e4m3})
    for (const Index tokens : {16, 64}) cases.push_back(layer_case(type, tokens, w, zipf, "zipf/"));
  for (const Type type : {Type::e2m1x2, Type::e4m3}) {
    for (const Index tokens : {512, 1024, 2048}) cases.push_back(layer_case(type, tokens, w, uniform));
    for (const Index tokens : {1, 16, 64, 256, 512, 1024, 2048, 4096})
      add_both_activations(cases, layer_case(type, tokens, w, uniform));
    for (const auto& [name, other] : other_models(w))
      cases.push_back(layer_case(type, 64, other, Traffic::uniform(other.experts, other.experts_a_token), name));
  }
  for (const Index tokens : {1, 4096}) cases.push_back(route_case(tokens, w));
  cases.push_back(sum_case(4096, w));
}

std::vector<Case> replay_cases(const std::string& routing, Widths w) {
  const Traffic traffic = Traffic::named(routing, w.experts, w.experts_a_token);
  w.experts = traffic.experts;
  w.experts_a_token = traffic.experts_a_token;
  std::vector<Case> cases;
  for (const Type type : {Type::e2m1x2, Type::e4m3, Type::bf16})
    for (const Index tokens : {1, 16, 64, 256, 4096}) cases.push_back(layer_case(type, tokens, w, traffic, "replay/"));
  return cases;
}

}  // namespace ferry::bench
