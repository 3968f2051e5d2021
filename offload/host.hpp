#pragma once

#include "offload/backend.hpp"

namespace ferry {

class HostBackend : public Backend {
 public:
  HostBackend() { why_no_kernels = "they need a GPU and the device is the host"; }

  DeviceInfo info() const override;
  Index free_memory() override;
  void* allocate(Index bytes) override;
  void release(void* address) override;
  bool copy(void* to, const void* from, Index bytes, bool to_device) override;
  bool signal(std::uint32_t* word) override;
  void* mapped(void* host) override { return host; }
  bool runs_portable() const override { return true; }
};

}  // namespace ferry
