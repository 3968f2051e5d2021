#include "benchmarks/native.hpp"

#include <ferry/error.hpp>

namespace ferry::bench {

std::unique_ptr<Native> open_native(const DeviceInfo&) { return nullptr; }

void loop_sum(const View&, const View&, std::uint32_t, void*) { throw Error{"a looped sum needs tuned kernels"}; }

}  // namespace ferry::bench
