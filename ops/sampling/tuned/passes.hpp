// Tuned sampling is a chain of passes, in each of which several workgroups share a row. They find the largest logit,
// then top-k's cut and top-p's a byte at a time, then the winners of the race, and last the best of those.
#pragma once

#include "offload/alignment.hpp"
#include "offload/workspace.hpp"
#include "ops/sampling/kernels.hpp"

namespace ferry::tuned::drawing {

constexpr int kBins = 256, kDigits = 4;

enum class Phase { peak, tally, race, pick };

/// A search so far, among the keys from `floor` up: the cut's first bytes, and how much is needed of what shares them.
struct alignas(16) Search {
  std::uint32_t prefix, floor;
  std::uint64_t needed;
};

struct Draw {
  Phase pass;
  int tallied, counting;  // the tallies before this pass, and how many of all are top-k's
  const void* logits;
  Type type;
  bool in_quads;  // whether four logits are one aligned load
  bool strict;
  Index stride;
  int rows, columns, segments;
  Filters usual;
  const Filters* each;  // or null
  const std::int64_t* counters;
  std::int32_t* ids;
  std::uint64_t *likeliest, *drawn;  // [rows, segments]: the best candidates
  std::uint64_t* tallies;            // [2, rows, segments, kBins], written and read in turn
  Search* searches;                  // [2, rows], likewise
};

/// Calls `visit(pass, its items)` for each, in order.
template <class Visit>
void for_each_pass(const SampleCall& call, Index workgroups, Carver& carver, Visit visit) {
  const Index rows = call.logits.extent(0), columns = call.logits.extent(1);
  const Index segments = clamp_index(lesser(workgroups / greater<Index>(rows, 1), columns / 1024), 1, 32);
  const bool greedy = call.temperature() == 0;
  const int counting = call.by_count() * kDigits, tallies = greedy ? 0 : counting + call.by_mass() * kDigits;
  Draw p{.pass = Phase::peak,
         .counting = counting,
         .logits = call.logits.data(),
         .type = call.logits.type(),
         .in_quads = call.logits.type() == Type::f32 && columns % 4 == 0 && rows_aligned(call.logits),
         .strict = call.strict,
         .stride = call.logits.stride(0),
         .rows = int(rows),
         .columns = int(columns),
         .segments = int(segments),
         .usual = call.filters(),
         .each = call.each,
         .counters = static_cast<const std::int64_t*>(call.counters.data()),
         .ids = static_cast<std::int32_t*>(call.ids.data()),
         .likeliest = carver.take<std::uint64_t>(rows * segments),
         .tallies = carver.take<std::uint64_t>(tallies > 0 ? 2 * rows * segments * kBins : 0),
         .searches = carver.take<Search>(2 * rows)};
  p.drawn = greedy ? p.likeliest : carver.take<std::uint64_t>(rows * segments);
  visit(p, rows * segments);
  for (p.pass = Phase::tally; p.tallied < tallies; ++p.tallied) visit(p, rows * segments);
  if (p.pass = Phase::race; !greedy) visit(p, rows * segments);
  p.pass = Phase::pick;
  visit(p, rows);
}

}  // namespace ferry::tuned::drawing
