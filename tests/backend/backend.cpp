// The least that a backend is: memory whose addresses mean nothing to the host, and one kernel.
#include "offload/backend.hpp"

#include <cstring>
#include <map>

#include "ops/moe/kernels.hpp"

namespace ferry {
namespace {

constexpr std::uintptr_t kFirstAddress = std::uintptr_t{0xF0} << 56;  // no processor maps it
std::map<std::uintptr_t, std::vector<std::byte>> allocations;

template <class T>
T* resolve(const void* address) {
  auto& [start, bytes] = *--allocations.upper_bound(std::uintptr_t(address));
  return reinterpret_cast<T*>(bytes.data() + (std::uintptr_t(address) - start));
}

Decline sum_rows(Pass& pass, const WeightedSumCall& call) {
  if (call.y.type() != Type::f32 || call.out.type() != Type::f32 || call.addend) return "it takes f32 and no addend";
  const Index k = call.y.extent(1), hidden = call.y.extent(2);
  const float* scratch = pass.carver.take<float>(hidden);
  if (!pass.launches) return nullptr;
  const auto *y = resolve<float>(call.y.data()), *weights = resolve<float>(call.weights.data());
  auto* sums = resolve<float>(scratch);
  for (Index t = 0; t < call.y.extent(0); ++t) {
    std::fill_n(sums, hidden, 0.0f);
    for (Index i = t * k * hidden; i < (t + 1) * k * hidden; ++i) sums[i % hidden] += weights[i / hidden] * y[i];
    std::copy_n(sums, hidden, resolve<float>(call.out[t].data()));
  }
  return nullptr;
}

class Toy final : public Backend {
 public:
  Toy() { kernels.candidates = {Candidate::of<sum_rows>()}; }

  DeviceInfo info() const override { return {"toy", "toy", "", 1, 1}; }
  Index free_memory() override { return 1 << 30; }
  void* allocate(Index bytes) override {
    if (bytes > free_memory()) return nullptr;
    const std::uintptr_t address = allocations.empty() ? kFirstAddress : allocations.rbegin()->first + (2U << 30);
    allocations[address].resize(bytes);
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  }
  void release(void* address) override { allocations.erase(std::uintptr_t(address)); }
  bool copy(void* to, const void* from, Index bytes, bool to_device) override {
    std::memcpy(to_device ? resolve<void>(to) : to, to_device ? from : resolve<void>(from), bytes);
    return true;
  }
};

}  // namespace

std::unique_ptr<Backend> open_backend(Device, std::optional<void*>) { return std::make_unique<Toy>(); }

}  // namespace ferry
