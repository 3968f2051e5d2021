#include <ferry/pooled.hpp>

#include "ops/common/trial.hpp"
#include "ops/pooled/jobs.hpp"

namespace ferry {
namespace {

// A sequence of 11 tokens fills two pages of 8, in groups of 4 that overlap.
void try_pooled(Context& ctx, bool is_packed) {
  constexpr Index kTokens = 11, kHeads = 3, kWidth = packed::kRank;
  Trial trial{ctx};
  const auto cache = [&](Index rows) {
    return is_packed ? trial.unwritten(Type::e4m3, {2, rows, packed::kPooledValues + packed::kPooledScales})
                     : trial.unwritten(Type::bf16, {2, rows, kWidth});
  };
  PooledHeads a{
      .q = trial.random(Type::bf16, {kTokens, kHeads, kWidth}),
      .keys = trial.random(Type::bf16, {kTokens, kWidth}),
      .gain = trial.random(Type::bf16, {kWidth}),
      .eps = 1e-6f,
      .rotation = {trial.random(Type::f32, {32})},
      .scale = 0.05f,
      .sinks = trial.random(Type::f32, {kHeads}),
      .window = 5,
      .cache = cache(8),
      .pooled = {trial.random(Type::f32, {kTokens, 4 * kWidth}), trial.random(Type::f32, {4, 2 * kWidth}),
                 trial.random(Type::f32, {kWidth}), trial.unwritten(Type::f32, {2, 8, 4 * kWidth}), cache(2)}};
  const Batch batch{trial.integers({1, 2}, {1, 0}), trial.integers({1}, {kTokens})};
  const View out = trial.unwritten(Type::bf16, a.q.extents());
  trial.compare("11 tokens", {out}, [&] { attend_pooled(ctx, a, batch, out); });
}

}  // namespace

FirstUse first_use(const PooledCall& call) {
  const bool gathers = std::holds_alternative<pooled::Gather>(call.job);
  return {gathers ? "packed keys" : "bf16 heads", [gathers](Context& ctx) { try_pooled(ctx, gathers); }};
}

}  // namespace ferry
