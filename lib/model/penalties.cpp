#include "lib/model/penalties.hpp"

#include "offload/integers.hpp"
#include "ops/sampling/kernels.hpp"

namespace ferry {
namespace {

void add_to_set(std::uint32_t* set, std::span<const std::int32_t> ids, Index vocabulary) {
  for (const std::int32_t id : ids)
    if (id >= 0 && id < vocabulary) set[id / 32] |= 1U << id % 32;
}

}  // namespace

Penalties::Penalties(Arena& arena, const Config& config, Index rows) : penalty_(config.repetition_penalty) {
  if (penalty_ == 1 && config.suppressed_ids.empty()) return;
  const Index words = ceil_div(config.vocabulary, 32);
  suppressed_ = arena.take(Type::i32, {words}), repeated_ = arena.take(Type::i32, {rows, words});
  counters_ = arena.take(Type::i64, {rows});
  std::vector<std::uint32_t> set(words);
  add_to_set(set.data(), config.suppressed_ids, config.vocabulary);
  if (Context* ctx = arena.context()) ctx->upload({set.data(), Type::i32, {words}}, suppressed_);
}

void Penalties::draw_again(Context& ctx, const Choice& choice, std::span<const Row> rows,
                           std::span<std::int32_t> drawn) const {
  const Index words = suppressed_.size();
  for (Index first = 0; first < std::ssize(rows); first += counters_.size()) {
    const Index count = lesser(counters_.size(), std::ssize(rows) - first);
    std::vector<std::uint32_t> sets(count * words);
    std::vector<std::int64_t> counts(count);
    for (Index i = 0; i < count; ++i) {
      const Row& row = rows[first + i];
      if (penalty_ != 1) add_to_set(&sets[i * words], row.ids, choice.logits.extent(1));
      counts[i] = draw_counter(row.sequence, std::ssize(row.ids));
    }
    const View logits = choice.logits.slice(0, first, count), ids = choice.ids.slice(0, first, count);
    const View repeated = repeated_.slice(0, 0, count), counters = counters_.slice(0, 0, count);
    ctx.upload({sets.data(), Type::i32, {count, words}}, repeated);
    ctx.upload({counts.data(), {count}}, counters);
    penalize(ctx, {logits, repeated, suppressed_, penalty_});
    const auto draw = [&] { sample(ctx, logits, choice.sampling, counters, ids); };
    ctx.reserve_workspace(ctx.workspace_for(draw));
    draw();
    std::vector<std::int32_t> again(count);
    ctx.download(ids, {again.data(), {count}});
    for (Index i = 0; i < count; ++i)
      if (drawn[first + i] != kNotFinite) drawn[first + i] = again[i];
  }
}

}  // namespace ferry
