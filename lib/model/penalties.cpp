#include "lib/model/penalties.hpp"

#include <algorithm>
#include <bit>

#include "offload/integers.hpp"
#include "ops/sampling/kernels.hpp"

namespace ferry {
namespace {

void add_to_set(std::uint32_t* set, std::span<const std::int32_t> ids, Index vocabulary) {
  for (const std::int32_t id : ids)
    if (id >= 0 && id < vocabulary) set[id / 32] |= 1U << id % 32;
}

}  // namespace

Penalties::Penalties(Arena& arena, const Config& config, Index rows)
    : penalty_(config.repetition_penalty),
      vocabulary_(config.vocabulary),
      suppressed_ids_(config.suppressed_ids),
      banned_(arena.take(Type::i32, {rows, ceil_div(vocabulary_, 32)})),
      repeated_(arena.take(Type::i32, banned_.extents())),
      counters_(arena.take(Type::i64, {rows})) {}

void Penalties::write_banned(std::span<const std::uint32_t> mask, std::uint32_t* set) const {
  std::ranges::transform(mask, set, std::bit_not{});
  if (vocabulary_ % 32 != 0) set[vocabulary_ / 32] &= (1U << vocabulary_ % 32) - 1;
  add_to_set(set, suppressed_ids_, vocabulary_);
}

bool Penalties::leaves_any(std::span<const std::uint32_t> mask) const {
  std::vector<std::uint32_t> set(mask.size());
  write_banned(mask, set.data());
  Index banned = 0;
  for (const std::uint32_t word : set) banned += std::popcount(word);
  return banned < vocabulary_;
}

void Penalties::draw_again(Context& ctx, const Choice& choice, std::span<const Row> rows,
                           std::span<std::int32_t> drawn) const {
  const Index words = banned_.extent(1);
  for (Index first = 0; first < std::ssize(rows); first += counters_.size()) {
    const Index count = lesser(counters_.size(), std::ssize(rows) - first);
    std::vector<std::uint32_t> sets(count * words), banned(count * words);
    std::vector<std::int64_t> counts(count);
    for (Index i = 0; i < count; ++i) {
      const Row& row = rows[first + i];
      if (penalty_ != 1) add_to_set(&sets[i * words], row.ids, choice.logits.extent(1));
      write_banned(row.mask, &banned[i * words]);
      counts[i] = draw_counter(row.stream, std::ssize(row.ids));
    }
    const View logits = choice.logits.slice(0, first, count), ids = choice.ids.slice(0, first, count);
    const View repeated = repeated_.slice(0, 0, count), counters = counters_.slice(0, 0, count);
    ctx.upload({sets.data(), Type::i32, {count, words}}, repeated);
    ctx.upload({counts.data(), {count}}, counters);
    ctx.upload({banned.data(), Type::i32, {count, words}}, banned_.slice(0, 0, count));
    penalize(ctx, {logits, repeated, banned_.slice(0, 0, count), penalty_});
    const auto draw = [&] {
      sample(ctx, {logits, choice.sampling, counters, ids, false, choice.each ? choice.each + first : nullptr});
    };
    ctx.reserve_workspace(ctx.workspace_for(draw));
    draw();
    std::vector<std::int32_t> again(count);
    ctx.download(ids, {again.data(), {count}});
    for (Index i = 0; i < count; ++i)
      if (drawn[first + i] != kNotFinite) drawn[first + i] = again[i];
  }
}

}  // namespace ferry
