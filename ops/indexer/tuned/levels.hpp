// A row that is too long for one workgroup is several segments. Their winners, still in order of position, are the row
// of the next level.
#pragma once

#include "offload/alignment.hpp"
#include "ops/indexer/kernels.hpp"

namespace ferry::tuned::selection {

constexpr int kKeysAThread = 32, kMostWinners = 2048;

struct Select {
  const void* scores;
  const std::int32_t* origins;  // the positions of scores that are an earlier level's winners
  Type type;
  bool in_quads;
  Index stride;
  const std::int32_t* lengths;
  int columns, k, segment, segments, level;
  std::int32_t* positions;
  float* winners;  // their scores, unless this level is the last
  Index out_stride;
  Paging paging;  // if it has a table, positions become slots
};

/// Calls `visit(level)` for each, in order.
template <class Visit>
void for_each_level(const TopKCall& call, int segment, Carver& carver, Visit visit) {
  const Index rows = call.scores.extent(0), k = call.positions.extent(1);
  Index columns = call.scores.extent(1);
  Select p{.scores = call.scores.data(),
           .type = call.scores.type(),
           .in_quads = call.scores.type() == Type::f32 && columns % 4 == 0 && rows_aligned(call.scores),
           .stride = call.scores.stride(0),
           .lengths = static_cast<const std::int32_t*>(call.lengths.data()),
           .columns = int(columns),
           .k = int(k),
           .segment = segment};
  for (;; ++p.level) {
    p.segments = int(greater<Index>(ceil_div(columns, p.segment), 1));
    const bool last = p.segments == 1;
    columns = p.out_stride = last ? call.positions.stride(0) : round_up(p.segments * k, 4);
    p.positions = last ? static_cast<std::int32_t*>(call.positions.data()) : carver.take<std::int32_t>(rows * columns);
    p.winners = last ? nullptr : carver.take<float>(rows * columns);
    if (last && call.paging) p.paging = *call.paging;
    visit(p);
    if (last) return;
    p.scores = p.winners, p.origins = p.positions, p.type = Type::f32, p.in_quads = true, p.stride = columns;
    columns = p.segments * k;
  }
}

}  // namespace ferry::tuned::selection
