// Tuned sources are compiled once for each target. A function that one of them calls in another takes the Pass, whose
// type keeps the targets' symbols apart.
#pragma once

#include "offload/arch/tile.hpp"
#include "offload/pass.hpp"

namespace ferry::tuned {
inline namespace FERRY_TARGET {

struct Pass : ferry::Pass {
  /// The kernel must start with `begin_kernel`. Gives no Decline, for a kernel's function to end with.
  template <class Parameters>
  Decline launch(const char* name, void (*kernel)(Parameters), hip::Shape shape, const Parameters& parameters) const {
    shape.early = kTarget.dependent_launch;
    if (launches) hip::launch(name, kernel, shape, stream, parameters);
    return nullptr;
  }
};

}  // namespace FERRY_TARGET
}  // namespace ferry::tuned
