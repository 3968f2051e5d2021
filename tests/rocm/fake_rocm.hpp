// A node as the fake of ROCm's runtimes shows it. The fake runs nothing: it answers questions and keeps a log.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

namespace ferry::fake {

struct Gpu {
  std::string architecture;
  std::uint32_t domain, location;  ///< The location is bus << 8 | device << 3 | function.
  bool apu = false;
};

struct Stream {
  std::string name;
  int device;
  bool capturing = false, spoiled = false;
};

struct Node {
  std::vector<Gpu> gpus;         ///< In the order of HSA and OpenMP. The address of each is memory that it owns.
  std::vector<int> hip_shows;    ///< HIP's devices, as indices of `gpus`.
  bool hides_functions = false;  ///< As HIP does before ROCm 6.2.
  int current = 0, capture_mode = 0;
  std::deque<Stream> streams;
  std::vector<std::string> log;
};

Node& node();

}  // namespace ferry::fake
