// libFuzzer's entry to the reader, planner and kernels of networks.
#include "tests/fuzz/network_properties.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static ferry::Context ctx{ferry::Device::host(), {.threads = 1}};
  ferry::test::network_is_sound(ctx, {reinterpret_cast<const char*>(data), size});
  return 0;
}
