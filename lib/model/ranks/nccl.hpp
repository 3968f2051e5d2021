#pragma once

#include <ferry/group.hpp>

#include "offload/driver/driver.hpp"

namespace ferry {

namespace internal {

/// A communicator of NCCL or RCCL, which are opened at run time.
class FERRY_API Nccl {
 public:
  /// Collective, as are the rest. The group's own, which is made at the first call. Null, with the reason in `refusal`,
  /// unless every rank `wants` it and can have it.
  static const Nccl* of(Group& group, const Context& ctx, bool wants, std::string& refusal);

  Nccl(Group& group, const Context& ctx);
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  ~Nccl();

  /// In place, of contiguous f32. The stream may be one that is being captured.
  void queue_sum(const View& values, void* stream) const;
  /// The same, and waits.
  void sum(const View& values) const;

 private:
  class DeviceScope;
  void check(const char* what, int status) const;

  const bool amd_;
  const SharedLibrary library_, runtime_;
  const int device_;
  void* communicator_ = nullptr;
};

}  // namespace internal

}  // namespace ferry
