#include <ferry/moe.hpp>

#include "offload/text.hpp"
#include "ops/common/trial.hpp"
#include "ops/moe/kernels.hpp"

namespace ferry {
namespace {

// The sizes are fixed, and so are the inputs, whose bias leaves no choice near a tie.
void try_route(Context& ctx, const RouteCall& like, Index kept_groups) {
  constexpr Index kTokens = 5, kExperts = 200, kIds = 9;
  Trial trial{ctx};
  const View logits = trial.random(like.logits.type(), {kTokens, kExperts}, -3, 3);
  const View bias = trial.random(Type::f32, {kExperts}, 0, 0.05f);
  const View ids = trial.integers({kTokens, kIds}, std::vector<std::int32_t>(kTokens * kIds));
  const View weights = trial.random(Type::f32, {kTokens, kIds});
  const Routing routing{like.routing.scoring, bias, 8, kept_groups, true, 8, 1};
  trial.compare(fmt::format("{} groups of 8", kept_groups), {ids, weights},
                [&] { route(ctx, logits, routing, ids, weights); });
}

void try_experts(Context& ctx, const ExpertsCall& like, Index tokens, Index hidden) {
  const Index inner = is_gguf(like.down.type) ? 256 : 96;
  Trial trial{ctx};
  const View x = trial.random(like.x.type(), {tokens, hidden}), ids = trial.choices({tokens, 2});
  const Experts weights{trial.weights(like.gate, {2, inner, hidden}), trial.weights(like.up, {2, inner, hidden}),
                        trial.weights(like.down, {2, hidden, inner})};
  const View out = trial.random(like.out.type(), {tokens, 2, hidden});
  trial.compare(fmt::format("{} x {} inputs", tokens, hidden), {out}, [&] { experts(ctx, x, ids, weights, out); });
}

void try_weighted_sum(Context& ctx, const WeightedSumCall& like, Index hidden) {
  Trial trial{ctx};
  const View y = trial.random(like.y.type(), {3, 9, hidden}), weights = trial.random(Type::f32, {3, 9});
  const View addend = trial.random(like.out.type(), {3, hidden}), out = trial.random(like.out.type(), {3, hidden});
  trial.compare(fmt::format("{} columns", hidden), {out}, [&] { weighted_sum(ctx, y, weights, addend, out); });
}

}  // namespace

FirstUse first_use(const RouteCall& call) {
  return {fmt::format("{} of {} logits", std::array{"sigmoid", "softmax", "sqrt_softplus"}[int(call.routing.scoring)],
                      name_of(call.logits.type())),
          [&](Context& ctx) {
            try_route(ctx, call, 8);
            try_route(ctx, call, 3);
          }};
}

FirstUse first_use(const ExpertsCall& call) {
  return {fmt::format("{} x, {} gate and up, {} down and {} out", name_of(call.x.type()), name_of(call.gate.type),
                      name_of(call.down.type), name_of(call.out.type())),
          [&](Context& ctx) {
            if (is_gguf(call.gate.type)) {
              try_experts(ctx, call, 3, 256);
              if (ctx.device().is_vulkan()) try_experts(ctx, call, 37, 256);
              return;
            }
            for (const auto [tokens, columns] : Trial::kProductSizes) try_experts(ctx, call, tokens, columns);
          }};
}

FirstUse first_use(const WeightedSumCall& call) {
  return {fmt::format("{} y and {} out", name_of(call.y.type()), name_of(call.out.type())), [&](Context& ctx) {
            try_weighted_sum(ctx, call, 328);  // whole 16-byte loads
            try_weighted_sum(ctx, call, 77);
          }};
}

}  // namespace ferry
