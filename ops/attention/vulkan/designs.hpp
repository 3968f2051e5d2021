// Which shader takes a call of attention, and in what sizes.
#pragma once

#include "offload/vulkan/pass.hpp"
#include "ops/attention/multi_head.hpp"

namespace ferry::vulkan {

/// Ordinary attention or MLA, which has one head of keys and no v.
struct Heads : MultiHeadCall {
  Index tokens() const { return q.extent(0) * q.extent(1); }
  /// While the workspace is sized, its table may be null.
  bool has_pages() const { return paging.page_size > 0; }
  Index group() const { return q.extent(2) / k.extent(2); }
  Index sequences() const { return paging.listed ? tokens() : has_pages() ? paging.sequences : q.extent(0); }
  /// That share their keys.
  Index rows_each() const { return group() * ceil_div(tokens(), sequences()); }
  Index most_keys() const { return lesser(window, has_pages() ? paging.most_keys() : k.extent(1)); }

  Index width;  ///< That of q may be padded with zeros.
  CacheKind kind = CacheKind::wide;
  View lse = {};
  ConstView second = {};
};

/// A shader, with its own specialisation constants, for one split of the keys.
struct AttentionShader {
  Pass::Grid grid;
  const Shader* shader;
  Index busy_groups, wanted_groups, fewest_keys;
};

/// `whole` says that all rows are pieces of eight entries, on 16-byte boundaries.
AttentionShader choose_design(Pass& pass, const Heads& heads, bool whole);

}  // namespace ferry::vulkan
