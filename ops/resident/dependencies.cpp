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

bool conflict(const Accesses& a, const Accesses& b) {
  return any_overlap(a.writes, b.reads) || any_overlap(a.reads, b.writes) || any_overlap(a.writes, b.writes);
}

}  // namespace

std::vector<int> Dependencies::add(Accesses accesses, bool follows_all) {
  std::vector<int> needs;
  std::vector<char> follows(nodes_.size());
  for (int earlier = int(nodes_.size()); earlier-- > 0;) {
    if (follows[earlier] || !(follows_all || conflict(accesses, nodes_[earlier].accesses))) continue;
    needs.push_back(earlier);
    follows[earlier] = true;
    std::ranges::transform(nodes_[earlier].follows, follows, follows.begin(), std::bit_or{});
  }
  nodes_.push_back({std::move(accesses), std::move(follows)});
  return needs;
}

int Dependencies::writer_of(const ConstView& view) const {
  int stage = int(nodes_.size()) - 1;
  while (stage >= 0 && !any_overlap({&view, 1}, nodes_[stage].accesses.writes)) --stage;
  return stage;
}

}  // namespace ferry::internal
