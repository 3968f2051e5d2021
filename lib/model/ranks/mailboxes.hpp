// The memory through which the ranks' resident steps exchange their sums.
#pragma once

#include <ferry/buffer.hpp>

#include "lib/model/spread.hpp"
#include "ops/resident/program.hpp"

namespace ferry {

class Mailboxes {
 public:
  /// Collective, within `together`. For so many tokens, each with a `row` of entries. It tries an exchange, and throws
  /// Error, saying why, unless that gives every rank the right sums.
  Mailboxes(const Spread& spread, Index tokens, Index row, const resident::Limits& limits);
  /// For one rank that stands for all. Each of its sums then has its own part from every rank, after this latency.
  Mailboxes(const Spread& spread, Index tokens, Index row, std::uint32_t nanoseconds);

  /// Collective. As `Program::run`.
  Index run(resident::Program& program, Index steps, resident::Limits limits, std::vector<resident::Turn>* turns);

  bool ranks_share_a_gpu() const { return share_a_gpu_; }

 private:
  std::vector<void*> map_all(Index bytes);
  void address(std::span<void* const> each);
  void try_exchange(const resident::Limits& limits);

  const Spread& spread_;
  std::unique_ptr<PeerMemory> memory_;
  Buffer looped_;
  resident::Peers peers_;
  Index neighbours_ = 1;  // the ranks that run on this GPU at once
  bool share_a_gpu_ = false;
};

}  // namespace ferry
