// A planned resident step on the device, and its launches.
#pragma once

#include <ferry/buffer.hpp>

#include "ops/resident/plan.hpp"

namespace ferry::resident {

struct Limits {
  std::uint32_t patience = 1 << 26;  // looks at a flag, which take some ten seconds
  Index workgroups = 0;              // 0 is one for each compute unit
  std::uint32_t stall = 0;           // nanoseconds, for which one wave in 64 is late to look for the ranks' sums
};

/// One workgroup's time in one stage, in nanoseconds from the first start.
struct Turn {
  int worker, stage;
  Index begin, ready, end;
};

class Program {
 public:
  /// Calls `describe` twice: to size the memory, and to place the stages. The context must outlive it.
  Program(Context& ctx, const std::function<void(Plan&)>& describe);

  /// Runs up to `steps` steps in one launch, waits, and gives how many ran. Throws Error, naming the stage, if a wait
  /// runs out. If `turns` is given, it gets those of the last step.
  /// A program that exchanges needs `peers`, whose count of exchanges it moves on. It calls `meet` just before the
  /// launch.
  Index run(Index steps, const Limits& limits = {}, std::vector<Turn>* turns = nullptr, Peers* peers = nullptr,
            const std::function<void()>& meet = {});

  const std::vector<Stage>& stages() const { return stages_; }
  const std::string& name(int stage) const { return names_[stage]; }

 private:
  Context& ctx_;
  Buffer control_, scratch_, mirrors_, list_, notes_;
  std::uint32_t workers_, exchanges_, era_ = 0;
  bool is_fresh_ = true;  // whether the mirrors are yet to be cleared, and the notes written
  std::vector<Stage> stages_;
  std::vector<std::string> names_;
};

}  // namespace ferry::resident
