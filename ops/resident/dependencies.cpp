#include "ops/resident/dependencies.hpp"

#include <algorithm>
#include <functional>

#include "offload/overlap.hpp"

namespace ferry::internal {
namespace {

bool any_overlap(std::span<const ConstView> some, std::span<const ConstView> others) {
  return std::ranges::any_of(some, [&](const ConstView& a) {
    return a && std::ranges::any_of(others, [&](const ConstView& b) { return b && overlap(a, b); });
  });
}

bool conflict(const Accesses& later, const Accesses& earlier) {
  return any_overlap(later.writes, earlier.reads) || any_overlap(later.writes, earlier.polls) ||
         any_overlap(later.reads, earlier.writes) || any_overlap(later.writes, earlier.writes);
}

}  // namespace

std::vector<int> Dependencies::add(Accesses accesses) {
  std::vector<int> needs;
  std::vector<char> follows(nodes_.size());
  for (int earlier = int(nodes_.size()); earlier-- > 0;) {
    if (follows[earlier] || !conflict(accesses, nodes_[earlier].accesses)) continue;
    needs.push_back(earlier);
    follows[earlier] = true;
    std::ranges::transform(nodes_[earlier].follows, follows, follows.begin(), std::bit_or{});
  }
  nodes_.push_back({std::move(accesses), std::move(follows)});
  return needs;
}

}  // namespace ferry::internal
