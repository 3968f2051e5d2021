// The largest scores of a row.
#pragma once

#include <algorithm>
#include <functional>

#include "offload/numbers.hpp"
#include "ops/host/loops.hpp"

namespace ferry::host {

/// Keeps the scores that exceed the k-th largest so far. It finds that one anew only when there are enough of them.
class Best {
 public:
  static constexpr Index kMost = 4096;

  /// Leaves the `candidate`s of the k largest, or of all if they are fewer, in rising order of position.
  Best(const RealLoops<float>& loops, const Part& row, Index columns, Index k) {
    float bar = -kInfinity, values[kChunk];
    std::int32_t positions[kChunk];
    for (; count_ < lesser(k, columns); ++count_)
      kept_[count_] = candidate(read_activation(row.type, row.data, count_), count_);
    for (Index first = count_, length = 0; first < columns; first += length) {
      length = lesser(lesser(greater(first, kStep), kChunk), columns - first);
      const Index listed = loops.list_above(row.after(first), length, bar, positions, values);
      for (Index i = 0; i < listed; ++i) kept_[count_++] = candidate(values[i], first + positions[i]);
      if (count_ >= 2 * k) bar = cut(k);
    }
    if (count_ > k) cut(k);
  }

  const std::uint64_t* begin() const { return kept_; }
  const std::uint64_t* end() const { return kept_ + count_; }

 private:
  static constexpr Index kChunk = 1024, kRoom = 2 * kMost + kChunk;

  float cut(Index k) {
    std::uint64_t ranked[kRoom];
    std::nth_element(ranked, ranked + k - 1, std::copy_n(kept_, count_, ranked), std::greater{});
    Index left = 0;
    for (Index i = 0; i < count_; ++i) kept_[left] = kept_[i], left += kept_[i] >= ranked[k - 1];
    count_ = left;
    return candidate_score(ranked[k - 1]);
  }

  std::uint64_t kept_[kRoom];
  Index count_ = 0;
};

}  // namespace ferry::host
