#include "lib/parallel/nccl.hpp"

#include <fmt/core.h>

namespace ferry {
namespace {

// Values and layouts of the interface that the two share, which its ABI fixes.
constexpr int kFloat32 = 7, kSum = 0;
struct UniqueId {
  char bytes[128];
};

bool is_amd(const Context& ctx) { return ctx.info().architecture.starts_with("gfx"); }

SharedLibrary find_nccl(bool amd) { return SharedLibrary{{amd ? "librccl.so.1" : "libnccl.so.2"}, RTLD_NOLOAD}; }

}  // namespace

// The decoder has made an NVIDIA GPU current, but HIP's device only where it has tuned kernels.
class Nccl::DeviceScope {
 public:
  explicit DeviceScope(const Nccl& nccl) : nccl_(nccl) {
    if (nccl.amd_ && nccl.runtime_.call("hipGetDevice", &callers_) == 0)
      nccl.runtime_.call("hipSetDevice", nccl.device_);
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() {
    if (callers_ >= 0) nccl_.runtime_.call("hipSetDevice", callers_);
  }

 private:
  const Nccl& nccl_;
  int callers_ = -1;
};

bool Nccl::is_loaded(const Context& ctx) { return ctx.device().is_gpu() && find_nccl(is_amd(ctx)); }

// RCCL's handle finds the functions of the HIP that it was linked with.
Nccl::Nccl(Group& group, const Context& ctx)
    : amd_(is_amd(ctx)),
      library_(find_nccl(amd_)),
      runtime_(amd_ ? library_ : SharedLibrary{{"libcuda.so.1"}, RTLD_NOLOAD}),
      device_(ctx.runtime_number()) {
  const DeviceScope scope{*this};
  struct {
    UniqueId id;
    int status;
  } first{};
  if (group.rank() == 0) first.status = library_.call("ncclGetUniqueId", &first.id);
  group.broadcast(std::as_writable_bytes(std::span{&first, 1}), 0);
  check("ncclGetUniqueId", first.status);
  check("ncclCommInitRank", library_.call("ncclCommInitRank", &communicator_, group.size(), first.id, group.rank()));
}

Nccl::~Nccl() { library_.call("ncclCommDestroy", communicator_); }

void Nccl::check(const char* what, int status) const {
  auto* explain = library_.find<const char*(int)>("ncclGetErrorString");
  if (status != 0) throw Error{fmt::format("{} failed: {}", what, explain ? explain(status) : std::to_string(status))};
}

void Nccl::sum(const View& values) const {
  const DeviceScope scope{*this};
  void* const stream = nullptr;
  check("ncclAllReduce", library_.call("ncclAllReduce", static_cast<const void*>(values.data()), values.data(),
                                       std::size_t(values.size()), kFloat32, kSum, communicator_, stream));
  if (const int status = runtime_.call(amd_ ? "hipStreamSynchronize" : "cuStreamSynchronize", stream); status > 0)
    throw Error{fmt::format("GPU: waiting for a sum failed with status {}", status)};
}

}  // namespace ferry
