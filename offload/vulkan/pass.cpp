#include "offload/vulkan/pass.hpp"

#include "offload/text.hpp"

namespace ferry::vulkan {

Address Pass::note(const void* start, Index bytes, bool writes) {
  const auto address = Address(start);
  if (launches && start && bytes != 0)
    accesses_.push_back({address, address + (bytes < 0 ? device().rest_of(address) : bytes), writes});
  return address;
}

void Pass::run_bytes(const Shader& shader, const Grid& grid, std::span<const std::byte> arguments) {
  if (grid.groups > UINT32_MAX) fail("a shader would need {} workgroups; expected fewer than 2^32", grid.groups);
  if (!launches) return;
  static constexpr std::uint32_t kSpare[1] = {};
  std::vector<int> constants{grid.threads, adapter().subgroup};
  constants.insert(constants.end(), grid.constants.begin(), grid.constants.end());
  if (grid.groups > 0)
    device().dispatch({shader, constants, grid.groups, grid.work, constant(kSpare), arguments, accesses_});
  accesses_.clear();
}

}  // namespace ferry::vulkan
