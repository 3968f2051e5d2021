#pragma once

#include <ferry/attention.hpp>
#include <ferry/rope.hpp>

#include "offload/launch.hpp"
#include "offload/pass.hpp"
#include "ops/attention/kernels.hpp"

namespace ferry {

/// With a page table the batch is 1, and k and v have a row for each slot of a cache.
struct MultiHeadCall {
  Index most_keys() const { return lesser(window, paging.table ? paging.most_keys() : k.extent(1)); }

  ConstView q, k, v;
  double scale;
  bool causal;
  View out;
  Paging paging = {};
  Index window = INT64_MAX;      // a query sees this many keys at most: the last ones
  const float* sinks = nullptr;  // for each head, the score of one more key, whose value is zero
  float out_scale = 1;
};

void multi_head_omp(const Launch& launch, const MultiHeadCall& call, Pass& pass);
FirstUse first_use(const MultiHeadCall& call);

/// Rows [tokens, heads, width] as a batch of one.
template <class Void>
BasicView<Void> as_one_sequence(const BasicView<Void>& rows) {
  return {rows.data(),
          rows.type(),
          {1, rows.extent(0), rows.extent(1), rows.extent(2)},
          {0, rows.stride(0), rows.stride(1), 1}};
}

/// A layer's grouped-query attention, as its projection leaves it.
struct GroupedHeads {
  ConstView projected;  ///< [tokens, heads + 2 * key heads, width]: queries, keys and values, before RoPE.
  View turned;          ///< [tokens, heads, width], contiguous: scratch.
  Rope rotation;
  float scale;
  View keys, values;                         ///< Wide caches, with a row of key heads * width.
  ConstView query_gain = {}, key_gain = {};  ///< [width], optional: of an RMS norm of each head, before RoPE.
  float eps = 0;
  Index window = 0;      ///< If not 0, a token sees this many keys, its own included.
  ConstView sinks = {};  ///< [heads] f32, optional.
  float out_scale = 1;
};

/// Its two parts. The jobs are the queries, the keys and the values. Without `out` there are only the last two.
struct GroupedCalls {
  GroupedCalls(Call& call, const GroupedHeads& attention, const Batch& batch, const View& out);
  RowsCall rows = {};
  MultiHeadCall heads = {};
};

namespace internal {
/// As `attend` with no indexer. out is [tokens, heads, width]; without it, only the caches are written. The decoder's
/// arrays are taken as right.
FERRY_API void attend_grouped(Context& ctx, const GroupedHeads& attention, const Batch& batch, const View& out);
}  // namespace internal

}  // namespace ferry
