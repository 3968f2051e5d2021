#pragma once

#include <numeric>
#include <span>
#include <vector>

#include "lib/model/step/step.hpp"
#include "offload/integers.hpp"

namespace ferry {

/// Which pages of the caches each sequence holds, and its ids.
class Pages {
 public:
  Pages(Index sequences, Index pages) : sequences_(sequences), free_(pages) {
    std::iota(free_.rbegin(), free_.rend(), 0);
  }

  Index sequences() const { return std::ssize(sequences_); }
  Index length(Index sequence) const { return sequences_[sequence].length; }
  Index tokens() const { return tokens_; }
  std::span<const std::int32_t> of(Index sequence) const { return sequences_[sequence].pages; }

  /// At least `length` of them. The rest are yet to enter the caches, or are left from earlier.
  std::span<const std::int32_t> ids(Index sequence) const { return sequences_[sequence].ids; }
  void write_ids(Index sequence, Index position, std::span<const std::int32_t> ids) {
    std::vector<std::int32_t>& all = sequences_[sequence].ids;
    all.resize(position);
    all.insert(all.end(), ids.begin(), ids.end());
  }

  /// There must be pages enough.
  void resize(Index sequence, Index length) {
    auto& pages = sequences_[sequence].pages;
    const Index wanted = ceil_div(length, kPageSize);
    for (; std::ssize(pages) < wanted; free_.pop_back()) pages.push_back(free_.back());
    for (; std::ssize(pages) > wanted; pages.pop_back()) free_.push_back(pages.back());
    tokens_ += length - sequences_[sequence].length;
    sequences_[sequence].length = length;
  }

 private:
  struct Sequence {
    std::vector<std::int32_t> pages, ids;
    Index length = 0;
  };
  std::vector<Sequence> sequences_;
  std::vector<std::int32_t> free_;
  Index tokens_ = 0;
};

}  // namespace ferry
