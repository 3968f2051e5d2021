#pragma once

#include <ferry/group.hpp>

#include "offload/driver/driver.hpp"

namespace ferry {

/// A communicator of NCCL or RCCL. Neither is needed to build, and neither is used unless the process has loaded it.
class Nccl {
 public:
  static bool is_loaded(const Context& ctx);

  /// Collective, as is `sum`.
  Nccl(Group& group, const Context& ctx);
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  ~Nccl();

  void sum(const View& values) const;

 private:
  class DeviceScope;
  void check(const char* what, int status) const;

  const bool amd_;
  const SharedLibrary library_, runtime_;
  const int device_;
  void* communicator_ = nullptr;
};

}  // namespace ferry
