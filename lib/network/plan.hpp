// A program with its memory laid out, ready to run.
#pragma once

#include "lib/network/program.hpp"

namespace ferry::network {

/// Constants where the device can read them. Plans share those that are equal.
class Residents {
 public:
  struct Resident {
    Constant host;
    Buffer device;
  };
  std::shared_ptr<Resident> find_or_add(Context& ctx, const Constant& values);
  void forget_unused();

 private:
  std::multimap<std::size_t, std::weak_ptr<Resident>> known_;
};

class Plan {
 public:
  Plan(Context& ctx, Program program, Residents& residents);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  const PlanInfo& info() const { return info_; }
  bool has_indices() const;
  /// Points the steps at these arrays.
  void bind(std::span<const ConstView> inputs, std::span<const View> outputs, void* scratch);
  void run(const Launch& launch, Pass& pass, std::int32_t* fault) const;

 private:
  void lay_out_scratch();

  Program program_;
  PlanInfo info_;
  std::vector<std::shared_ptr<Residents::Resident>> residents_;
  std::vector<Index> offsets_;                          // for each storage, in the scratch
  std::vector<void*> bases_;                            // of the constants
  std::vector<std::pair<const Tensor*, void*>> bound_;  // each view's tensor and base
  std::vector<View> views_;                             // of each step's operands in turn
};

}  // namespace ferry::network
