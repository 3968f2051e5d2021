// The link-time seam. libferry_omp and libferry_hip differ only in who defines the functions of this namespace.
#pragma once

#include <ferry/context.hpp>

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace ferry {
struct FirstUse;
}

namespace ferry::tuned {

/// The architectures that have tuned kernels, comma-separated; empty in libferry_omp.
std::string_view architectures();

constexpr int kCounters = 1024;

/// Where a tuned kernel is launched.
struct Queue {
  void* stream;
  int compute_units;
  std::string_view architecture;
  Activations activations;
  std::uint32_t* counters;  ///< kCounters zeros on the device, which each kernel leaves as zeros.
};

/// A tuned kernel's answer to checked arguments: either why it declines them, or what it needs and how to launch it.
template <class Arguments>
struct Offer {
  const char* declined = nullptr;
  Index workspace = 0;
  void (*launch)(const Queue& queue, const Arguments& arguments, std::byte* workspace) = nullptr;
  bool fp8_activations = false;
};

}  // namespace ferry::tuned
