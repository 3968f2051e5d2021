// Exact selection without sorting, shared by top_k and sample: it finds the score at which a row is to be cut.
#pragma once

#include <ferry/view.hpp>

#include <cmath>

#include "offload/launch.hpp"
#include "offload/numbers.hpp"
#include "offload/omp/vector.hpp"
#include "offload/workspace.hpp"

namespace ferry {

struct Filters;

/// A row's cut, as the wave of one segment knows it.
struct Cut {
  std::uint32_t key;           ///< Every score with a larger order_key is needed.
  std::uint32_t floor;         ///< Keys below this one took no part.
  std::uint64_t ties;          ///< How much is needed of the scores that equal it.
  std::uint64_t above_before;  ///< In the segments before this one: how much lies above the key,
  std::uint64_t tied_before;   ///< and how much equals it.
};

/// How rows are shared among waves, and the scratch space of a search.
struct Selection {
  Selection(const Launch& launch, const ConstView& scores, Carver& carver);

  Index segments;
  Cut* cuts;               // [rows, segments]
  std::uint64_t* tallies;  // [2, rows, segments, 16], if there are several segments
};

/// The part of a row that one wave takes.
struct Share {
  Share(Index item, Index segments, Index columns, const std::int32_t* lengths)
      : row(item / segments), length(lengths ? clamp_index(lengths[row], 0, columns) : columns) {
    const Index size = round_up(ceil_div(length, segments), 64);
    begin = lesser((item - row * segments) * size, length);
    end = lesser(begin + size, length);
  }
  Index row, length, begin, end;
};

/// Calls `visit(position, order_key)` for this lane's scores of a share, with kAhead loads in flight at a time.
/// The row starts at element `first`. All lanes make the same calls: past the end, the key is 0.
template <int kAhead = 4, class Visit>
FERRY_INLINE void for_each_key(Type type, const void* scores, Index first, const Share& share, int lane, Visit visit) {
#pragma GCC unroll 1
  for (Index j = share.begin + lane; j - lane < share.end; j += kAhead * wave::kWidth) {
    float values[kAhead];
    const int last = int(share.end - 1 - j);  // from j
    const auto fetch = [&](const auto* row) {
      FERRY_UNROLL for (int i = 0; i < kAhead; ++i) values[i] =
          load(Single{}, row + first + j + lesser(i * wave::kWidth, last));
    };
    type == Type::f32 ? fetch(static_cast<const float*>(scores)) : fetch(static_cast<const bf16*>(scores));
    FERRY_UNROLL for (int i = 0; i < kAhead; ++i) {
      visit(j + i * wave::kWidth, i * wave::kWidth <= last ? order_key(values[i]) : 0);
    }
  }
}

/// Writes the positions of a share's winners to their places in the row's `out`, with no atomics.
FERRY_INLINE void write_winners(Type type, const void* scores, Index first, const Share& share, const Cut& cut,
                                int lane, std::int32_t* out) {
  std::uint64_t tied = cut.tied_before, written = cut.above_before + lesser(tied, cut.ties);
  for_each_key(type, scores, first, share, lane, [&](Index j, std::uint32_t key) {
    const bool tie = key != 0 && key == cut.key;
    const wave::Census ties = wave::count(tie, lane);
    const bool wins = key > cut.key || (tie && tied + ties.before < cut.ties);
    const wave::Census winners = wave::count(wins, lane);
    if (wins) out[written + winners.before] = std::int32_t(j);
    tied += ties.total;
    written += winners.total;
  });
}

/// The largest of a row's `segments` candidates, in every lane.
inline std::uint64_t best_candidate(const std::uint64_t* candidates, Index segments, int lane) {
  std::uint64_t best = 0;
  for (Index s = lane; s < segments; s += wave::kWidth) best = greater(best, candidates[s]);
  return wave::max(best, lane);
}

/// Cuts each row after its k largest scores. With `each`, in both of these a row has numbers of its own.
void cut_by_count(const Launch& launch, const ConstView& scores, const std::int32_t* lengths, Index k,
                  const Selection& selection, const Filters* each = nullptr);

/// Cuts each row where the probability of the logits so far reaches `fraction`. `largest` [rows, segments] holds each
/// segment's best candidate. If `within_cuts`, logits below the cuts already in `selection` have no probability.
void cut_by_mass(const Launch& launch, const ConstView& logits, const std::uint64_t* largest, float temperature,
                 float fraction, bool within_cuts, const Selection& selection, const Filters* each);

}  // namespace ferry
