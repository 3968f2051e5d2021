#include <ferry/indexer.hpp>

#include "offload/text.hpp"
#include "ops/common/trial.hpp"
#include "ops/indexer/kernels.hpp"

namespace ferry {
namespace {

void try_scores(Context& ctx, const ScoresCall& like) {
  constexpr std::int32_t kKeys = 450, kColumns = kKeys / 3 - 1;  // which every token sees
  const Index tokens = 4, heads = like.q.extent(1), width = like.q.extent(2);
  Trial trial{ctx};
  const Trial::Sequences sequences = trial.sequences(like.cache, width, kKeys);
  const View q = trial.random(Type::bf16, {tokens, heads, width}), weights = trial.random(Type::f32, {tokens, heads});
  const View scores = trial.unwritten(Type::f32, {tokens, kColumns});
  trial.compare(fmt::format("{} tokens", tokens), {scores},
                [&] { index_scores(ctx, q, weights, sequences.cache, sequences.batch, 1, scores); });
}

void try_top_k(Context& ctx, Type type) {
  Trial trial{ctx};
  const View scores = trial.random(type, {1, 5000}), positions = trial.unwritten(Type::i32, {1, 1500});
  trial.compare("1500 of 5000", {positions}, [&] { top_k(ctx, scores, {}, positions); });
}

}  // namespace

FirstUse first_use(const ScoresCall& call) {
  return {fmt::format("{} heads on keys of {}", call.q.extent(1), name_of(call.cache.type())),
          [&](Context& ctx) { try_scores(ctx, call); }};
}

FirstUse first_use(const TopKCall& call) {
  return {fmt::format("{} scores", name_of(call.scores.type())),
          [&](Context& ctx) { try_top_k(ctx, call.scores.type()); }};
}

}  // namespace ferry
