#pragma once

#include <span>
#include <vector>

#include "lib/model/load/allocator.hpp"

namespace ferry {

/// Which pages of the KV caches each sequence holds, and its ids. Layers with a window have pages of their own, which
/// are released as the window moves on. Sequences may share pages, but none writes to one that it shares.
class Pages {
 public:
  explicit Pages(const Capacity& capacity);

  Index sequences() const { return std::ssize(sequences_); }
  Index length(Index sequence) const { return sequences_[sequence].length; }
  /// A page counts once, however many sequences have it whole.
  Index tokens() const { return tokens_; }
  /// What that would be, were these sequences cut back to these lengths.
  Index tokens_after(std::span<const std::pair<Index, Index>> cuts) const;
  /// Appends a row of a page table, `width` long. One that is `windowed` has -1 for the pages that were released.
  void append_row(Index sequence, bool windowed, Index width, std::vector<std::int32_t>& table) const;

  /// At least `length` of them. The rest are yet to enter the caches, or are left from earlier.
  std::span<const std::int32_t> ids(Index sequence) const { return sequences_[sequence].ids; }
  void write_ids(Index sequence, Index position, std::span<const std::int32_t> ids);

  /// There must be pages enough. A sequence that is cut back to where its window has been released is lost.
  void resize(Index sequence, Index length);
  /// Frees the pages that are over a page behind the window.
  void release(Index sequence);

  /// `to` must be empty.
  void share(Index from, Index to);
  /// From one page to another, in the caches of layers with a window or without.
  struct Copy {
    std::int32_t from, to;
    bool windowed;
  };
  /// Gives a sequence pages of its own for this position, in place of any that it shares.
  std::vector<Copy> own_page(Index sequence, Index position);

  /// Whether its caches must be computed anew from its ids. It is then resized to 0 first.
  bool is_lost(Index sequence) const { return sequences_[sequence].lost; }
  /// Whether it would be, once cut back to this length.
  bool would_lose(Index sequence, Index length) const;
  void lose(Index sequence);

 private:
  using List = std::vector<std::int32_t>;
  struct Sequence {
    List pages, window_pages, ids;
    Index length = 0, released = 0;  // the latter counts pages
    bool lost = false;
  };
  class Pool {
   public:
    explicit Pool(Index pages);
    std::int32_t take();
    void drop(std::int32_t page);
    void hold(Index wanted, List& pages);

    List holders;

   private:
    List free_;
  };

  /// Counts a sequence in or out of those that have the page whole.
  void count_whole(std::int32_t page, int change);

  std::vector<Sequence> sequences_;
  Pool pool_, window_pool_;
  List wholes_;  // for each page of `pool_`, the sequences that have it whole
  Index window_, tokens_ = 0;
};

}  // namespace ferry
