// Where the ranks of a group run.
#pragma once

#include <ferry/group.hpp>

#include <array>

namespace ferry {

/// Collective. Each rank's value, in order.
template <class T>
std::vector<T> gather_all(Group& group, const T& own) {
  std::vector<T> each(group.size(), own);
  for (int rank = 0; rank < group.size(); ++rank)
    group.broadcast(std::as_writable_bytes(std::span{&each[rank], 1}), rank);
  return each;
}

struct RankPlace {
  using Name = std::array<char, 72>;

  static RankPlace of(const Context& ctx);
  bool is_amd() const { return architecture[0] == 'g'; }
  bool shares_gpu_with(const RankPlace& other) const { return node == other.node && gpu == other.gpu; }

  Name node, gpu, architecture;
  std::uint64_t process;  // a random number, since ranks in containers may have one process id
};

}  // namespace ferry
