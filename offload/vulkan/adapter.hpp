// What the Vulkan loader shows, before any device is opened.
#pragma once

#include <ferry/types.hpp>

#include <string>
#include <vector>

namespace ferry::vulkan {

/// Bytes of push constants, and threads in a workgroup, that every usable device has.
constexpr int kPushBytes = 256, kLeastThreads = 256;

/// Past the end of every array, for a shader that cuts its bytes out of a run of aligned words.
constexpr int kSlackBytes = 256;

/// Of a cooperative product in f16 with f32 sums: m x k by k x n. Zeros, if there is none that the shaders can take.
struct MatrixShape {
  int m = 0, n = 0, k = 0;
};

struct Adapter {
  enum class Kind { software, integrated, discrete };

  std::string name, driver, version, pci_address;
  Kind kind = Kind::software;
  std::string lacks;  ///< What the shaders need and it has not. Empty if it is usable.
  Index memory_bytes = 0, free_bytes = 0, largest_allocation = 0;
  int compute_units = 0;  ///< A guess, unless it is AMD's or NVIDIA's.
  int subgroup = 0, most_threads = 0, shared_bytes = 0;
  MatrixShape matrices;
};

/// In the loader's order. Throws Error, saying why, if there is none.
std::vector<Adapter> survey();

}  // namespace ferry::vulkan
