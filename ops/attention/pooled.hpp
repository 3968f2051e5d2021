// Attention over a window of recent keys and over pooled ones, each of which stands for a group of tokens.
#pragma once

#include <ferry/cache.hpp>
#include <ferry/rope.hpp>

#include "ops/attention/kernels.hpp"

namespace ferry {

/// Makes an entry whenever a group of `ratio` tokens is complete. With s over the group's tokens, for each column:
///
///     entry = sum over s of softmax(gates[s] + position_bias[s mod ratio]) * values[s]
///
/// It is then given an RMS norm, and RoPE for the group's first position. If groups overlap, values and gates are twice
/// as wide as an entry, and the softmax takes the first halves of the group before, and the second halves of this one.
///
/// Values and gates wait in pages of a window, and an entry lies in the page of its last token. So a sequence is cut
/// back or shared by its pages alone.
struct Compressor {
  Index width() const { return cache.extent(2); }
  bool overlaps() const { return position_bias.extent(1) > width(); }

  Index ratio = 0;               ///< Or 0, if there is none.
  ConstView projected = {};      ///< [tokens, values and then gates] f32.
  ConstView position_bias = {};  ///< [ratio, gates] f32, contiguous.
  ConstView gain = {};           ///< [width] f32.
  View recent = {};              ///< [the window's pages, page size, values and gates] f32.
  View cache = {};               ///< [pages, the most groups that end in one, width].
};

/// Chooses among the pooled keys, as `index_scores` and `top_k` do. Its ratio is theirs, and divides the page size.
struct PooledIndexer {
  Compressor keys = {};
  ConstView q = {};  ///< [tokens, heads, width], before RoPE. Absent while no token has more entries than are kept.
  ConstView weights = {};  ///< [tokens, heads] f32, contiguous.
  Index kept = 0;
  float scale = 1;
};

/// All heads share each key, which is also its value. RoPE turns the last entries of every vector, in interleaved
/// pairs.
struct PooledHeads {
  ConstView q;               ///< [tokens, heads, width], before their norm and RoPE.
  ConstView keys;            ///< [tokens, width], likewise.
  ConstView ones, key_gain;  ///< [width], of q's type: the gains of those norms.
  float eps;
  Rope rotation;
  float scale;
  ConstView sinks;  ///< [heads] f32: the score of one more key, whose value is zero.
  Index window;     ///< A token sees this many keys, its own included, and the entries that are complete.
  View cache;       ///< [the window's pages, page size, width].
  Compressor pooled = {};
  PooledIndexer indexer = {};
};

/// Adds the tokens to the caches, attends, and turns each result back by its token's position. `recent` is the batch
/// with the window's page table. out is [tokens, heads, width] and contiguous; without it, only the caches are written.
///
/// Each part keeps the bound of `mla_sparse`. Tokens take turns, so that its own scratch stays within 128 MiB, and a
/// row of f32 for each token. The decoder's arrays are taken as right.
void attend_pooled(Context& ctx, const PooledHeads& attention, const Batch& batch, const Batch& recent,
                   const View& out);

namespace pooled {

/// For each token, which may end a group.
struct Entries {
  View values;     // [tokens, width] f32, before the norm; or zeros
  View positions;  // of the group's first token
  View slots;      // in the cache, or -1
  View counts;     // the entries that the token sees
  View lengths;    // [sequences], for a batch in which every token sees at least as many keys as that
};
void pool_omp(const Launch& launch, const Compressor& compressor, const Paging& paging, const Paging& recent,
              const Entries& entries);

/// The slots of each token's window, and of its entries: those that `slots` has the numbers of, if `chosen`, or else
/// the first. Both are [tokens, any], contiguous, and end in -1.
void list_keys_omp(const Launch& launch, Index ratio, const Paging& paging, const Paging& recent, bool chosen,
                   const View& window, const View& slots);

/// Merges one or two `parts` and the sinks, and turns the result back.
void finish_omp(const Launch& launch, const MergeCall& parts, const ConstView& sinks, const Rope& rotation,
                const Paging& paging);

}  // namespace pooled
}  // namespace ferry
