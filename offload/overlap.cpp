// Two elements meet if a sum of strides, each taken a bounded number of times, equals their distance.
#include "offload/overlap.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "offload/integers.hpp"

namespace ferry {
namespace {

// Whether the sum of step * n over the terms, with 0 <= n <= most, can have a given value.
class BoundedSum {
 public:
  void add(Index step, Index most) {
    if (step > 0 && most > 0) terms_[count_++] = {step, most};
  }

  bool reaches(Index target) {
    std::ranges::sort(std::span{terms_}.first(count_), std::greater{}, &Term::step);
    merge();
    for (int i = count_ - 1; i >= 0; --i) reach_[i] = reach_[i + 1] + terms_[i].step * terms_[i].most;
    return search(0, target);
  }

 private:
  struct Term {
    Index step, most;
  };
  static constexpr int kMostTerms = 2 * Shape::kMaxRank + 1;

  // A term that fills the gaps of the one before makes a single run with it.
  void merge() {
    for (int i = count_ - 1; i > 0; --i) {
      const Term coarse = terms_[i - 1], fine = terms_[i];
      if (coarse.step % fine.step != 0 || coarse.step / fine.step > fine.most + 1) continue;
      terms_[i - 1] = {fine.step, fine.most + coarse.most * (coarse.step / fine.step)};
      std::shift_left(terms_.begin() + i, terms_.begin() + count_--, 1);
    }
  }

  bool search(int first, Index target) {  // NOLINT(misc-no-recursion): once for each term
    if (target < 0 || target > reach_[first]) return false;
    if (first == count_ || --trials_ < 0) return true;
    // The terms up to any one give multiples of their common divisor, and those after it must make up the rest.
    Index divisor = 0;
    for (int i = first; i < count_; ++i)
      if (divisor = std::gcd(divisor, terms_[i].step); target % divisor > reach_[i + 1]) return false;
    const auto [step, most] = terms_[first];
    for (Index n = lesser(most, target / step); n >= 0 && target - n * step <= reach_[first + 1]; --n)
      if (search(first + 1, target - n * step)) return true;
    return false;
  }

  std::array<Term, kMostTerms> terms_{};
  std::array<Index, kMostTerms + 1> reach_{};  // of the terms from each on
  int count_ = 0, trials_ = 1 << 20;
};

}  // namespace

// From a's first byte up to the shared one, and on from there to b's last.
bool overlap(const ConstView& a, const ConstView& b) {
  const auto first = std::uintptr_t(a.data()), other = std::uintptr_t(b.data()), end = other + b.bytes();
  if (first >= end || other >= first + a.bytes() || a.size() == 0 || b.size() == 0) return false;
  BoundedSum sum;
  for (const ConstView* view : {&a, &b})
    for (int d = 0; d < view->rank(); ++d) sum.add(view->stride(d) * size_of(view->type()), view->extent(d) - 1);
  sum.add(1, size_of(a.type()) + size_of(b.type()) - 2);
  return sum.reaches(Index(end - 1 - first));
}

// Two indices first differ in dimension d, where the second is the greater. In each later one either may be.
bool overlaps_itself(const ConstView& view) {
  if (view.contiguous()) return false;
  for (int d = 0; d < view.rank(); ++d) {
    if (view.extent(d) == 1) continue;
    BoundedSum sum;
    sum.add(view.stride(d), view.extent(d) - 2);
    Index target = -view.stride(d);
    for (int later = d + 1; later < view.rank(); ++later) {
      sum.add(view.stride(later), 2 * (view.extent(later) - 1));
      target += view.stride(later) * (view.extent(later) - 1);
    }
    if (sum.reaches(target)) return true;
  }
  return false;
}

}  // namespace ferry
