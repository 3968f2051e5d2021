#pragma once

#include <span>
#include <vector>

#include "lib/model/load/allocator.hpp"

namespace ferry {

/// Which pages of the KV caches each sequence holds, and its ids. Layers with a window have pages of their own, which
/// are released as the window moves on.
class Pages {
 public:
  explicit Pages(const Capacity& capacity);

  Index sequences() const { return std::ssize(sequences_); }
  Index length(Index sequence) const { return sequences_[sequence].length; }
  Index tokens() const { return tokens_; }
  /// Appends a row of a page table, `width` long. One that is `windowed` has -1 for the pages that were released.
  void append_row(Index sequence, bool windowed, Index width, std::vector<std::int32_t>& table) const;

  /// At least `length` of them. The rest are yet to enter the caches, or are left from earlier.
  std::span<const std::int32_t> ids(Index sequence) const { return sequences_[sequence].ids; }
  void write_ids(Index sequence, Index position, std::span<const std::int32_t> ids);

  /// There must be pages enough. A sequence that is cut back to where its window has been released is lost.
  void resize(Index sequence, Index length);
  /// Frees the pages that are over a page behind the window.
  void release(Index sequence);

  /// Whether its caches must be computed anew from its ids. It is then resized to 0 first.
  bool is_lost(Index sequence) const { return sequences_[sequence].lost; }
  void lose(Index sequence);

 private:
  using List = std::vector<std::int32_t>;
  struct Sequence {
    List pages, window_pages, ids;
    Index length = 0, released = 0;  // the latter counts pages
    bool lost = false;
  };

  std::vector<Sequence> sequences_;
  List free_, free_for_windows_;
  Index window_, tokens_ = 0;
};

}  // namespace ferry
