#pragma once

#include <ferry/context.hpp>

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "offload/backend.hpp"
#include "offload/driver/blas.hpp"
#include "offload/launch.hpp"
#include "offload/ranges.hpp"

namespace ferry {

struct WorkspaceTooSmall : Error {
  using Error::Error;
};

struct Context::State {
  State(Device device, const ContextOptions& options);
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State();

  void* allocate(Index bytes);
  void release(void* address) noexcept;
  /// Where kernels are left running: the caller's stream, or if `queued`, the default one.
  std::optional<void*> queue() const {
    return queued && (has_tuned || backend->queues_portable()) ? options.stream.value_or(nullptr) : options.stream;
  }
  /// Lets queued kernels finish before `what` runs outside the stream. Needs a BackendScope.
  void drain(std::string_view what);
  /// Throws unless the view has an aligned address that, under `check_bounds`, lies in known memory.
  void check_address(std::string_view op, std::string_view name, const ConstView& view) const;

  const Device device;
  ContextOptions options;
  std::unique_ptr<Backend> backend;
  std::optional<VendorBlas> blas;
  const Ranges ranges;
  DeviceInfo info;
  Launch launch{};
  bool has_tuned = false, queued = false;
  std::uint32_t* counters = nullptr;  // see Pass

  bool checks_first_use = false;
  bool serves_first_use = false;          // set in the context that runs another's check
  std::set<std::string> checked_kernels;  // those that have passed

  std::byte* workspace = nullptr;
  Index workspace_bytes = 0;
  bool owns_workspace = true;
  Index* workspace_query = nullptr;  // set while operators only report their needs
  Index room_limit = INT64_MAX;
  /// `Pass::room`.
  Index room() const { return workspace_query ? room_limit : lesser(room_limit, workspace_bytes); }

  std::vector<KernelUse> kernels;
  std::size_t last_kernel = 0;
  std::map<std::uintptr_t, Index> known_memory;  // start and bytes, kept under check_bounds
};

namespace internal {
/// For tests that open hundreds of contexts on a slow GPU.
FERRY_API void skip_first_use_checks(Context& ctx);
}  // namespace internal

}  // namespace ferry
