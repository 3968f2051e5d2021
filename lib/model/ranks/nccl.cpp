#include "lib/model/ranks/nccl.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "lib/model/ranks/places.hpp"

namespace ferry {

struct Group::Links {
  std::map<std::string, internal::Nccl> by_gpu;
};

namespace internal {
namespace {

// Values and layouts of the interface that the two share, which its ABI fixes.
constexpr int kFloat32 = 7, kSum = 0;
struct UniqueId {
  char bytes[128];
};

bool is_amd(const Context& ctx) { return ctx.info().architecture.starts_with("gfx"); }

// RCCL would bring in a HIP runtime, and a second copy of that does not know the first one's streams.
SharedLibrary find_nccl(const Context& ctx) {
  if (!is_amd(ctx)) return SharedLibrary{"libnccl.so.2"};
  return SharedLibrary{{"librccl.so.1"}, ctx.has_tuned_kernels() ? 0 : RTLD_NOLOAD};
}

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

const Nccl* Nccl::of(Group& group, const Context& ctx, bool wants, std::string& refusal) {
  std::shared_ptr<Group::Links>& links = links_of(group);
  if (!links) links = std::make_shared<Group::Links>();
  const std::string& gpu = ctx.info().pci_address;
  Index votes[] = {wants && ctx.device().is_gpu() && !ctx.device().is_vulkan() && find_nccl(ctx),
                   links->by_gpu.contains(gpu)};
  group.least(votes);
  refusal = "not every rank has asked for it, has a GPU and finds the library";
  if (!votes[0]) return nullptr;
  if (votes[1]) return &links->by_gpu.at(gpu);
  const RankPlace own = RankPlace::of(ctx);
  const std::vector<RankPlace> all = gather_all(group, own);
  Index fitness[] = {gpu.empty() || std::ranges::count_if(
                                        all, [&](const RankPlace& other) { return own.shares_gpu_with(other); }) == 1,
                     std::ranges::all_of(all, [&](const RankPlace& other) { return own.is_amd() == other.is_amd(); }),
                     !links->by_gpu.contains(gpu)};
  group.least(fitness);
  refusal = !fitness[0]   ? "ranks share a GPU"
            : !fitness[1] ? "the GPUs are of two vendors"
                          : "some ranks have changed GPUs";
  if (std::ranges::count(fitness, 0) > 0) return nullptr;
  Index started = 1;
  refusal = "it did not start on another rank";
  try {
    links->by_gpu.try_emplace(gpu, group, ctx);
  } catch (const Error& error) {
    started = 0, refusal = error.what();
  }
  group.least({&started, 1});
  if (!started) links->by_gpu.erase(gpu);
  return started ? &links->by_gpu.at(gpu) : nullptr;
}

// RCCL's handle finds the functions of the HIP that it was linked with.
Nccl::Nccl(Group& group, const Context& ctx)
    : amd_(is_amd(ctx)),
      library_(find_nccl(ctx)),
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

void Nccl::queue_sum(const View& values, void* stream) const {
  const DeviceScope scope{*this};
  check("ncclAllReduce", library_.call("ncclAllReduce", static_cast<const void*>(values.data()), values.data(),
                                       std::size_t(values.size()), kFloat32, kSum, communicator_, stream));
}

void Nccl::sum(const View& values) const {
  const DeviceScope scope{*this};
  void* const stream = nullptr;
  queue_sum(values, stream);
  if (const int status = runtime_.call(amd_ ? "hipStreamSynchronize" : "cuStreamSynchronize", stream); status > 0)
    throw Error{fmt::format("GPU: waiting for a sum failed with status {}", status)};
}

}  // namespace internal
}  // namespace ferry
