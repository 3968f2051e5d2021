#include "offload/vulkan/pass.hpp"

#include <numeric>

#include "offload/text.hpp"

namespace ferry::vulkan {

Address Pass::note(const void* start, Index bytes, bool writes) {
  const auto address = Address(start);
  if (launches && start && bytes != 0)
    accesses_.push_back({address, address + (bytes < 0 ? device().rest_of(address) : bytes), writes});
  return address;
}

// Kernels often write different columns of one array.
Address Pass::note(const ConstView& view, bool writes) {
  if (!view) return 0;
  const auto address = Address(view.data());
  if (!launches || view.size() == 0) return address;
  Index run = 1, period = 0;
  for (int d = view.rank() - 1; d >= 0; --d) {
    if (view.extent(d) == 1) continue;
    if (period == 0 && view.stride(d) == run) {
      run *= view.extent(d);
    } else {
      period = std::gcd(period, view.stride(d));
    }
  }
  const Index size = size_of(view.type());
  accesses_.push_back({address, address + view.bytes(), writes, Address(run * size), Address(period * size)});
  return address;
}

void Pass::run_bytes(const Shader& shader, const Grid& grid, std::span<const std::byte> arguments) {
  if (grid.groups > UINT32_MAX) fail("a shader would need {} workgroups; expected fewer than 2^32", grid.groups);
  if (!launches) return;
  static constexpr std::uint32_t kSpare[4] = {};
  std::vector<int> constants{grid.threads, adapter().subgroup};
  constants.insert(constants.end(), grid.constants.begin(), grid.constants.end());
  if (grid.groups > 0)
    device().dispatch({shader, constants, grid.groups, grid.work, constant(kSpare), arguments, accesses_});
  accesses_.clear();
}

}  // namespace ferry::vulkan
