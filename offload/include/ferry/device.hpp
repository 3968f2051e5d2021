#pragma once

#include <ferry/error.hpp>
#include <ferry/types.hpp>

#include <optional>
#include <string>
#include <string_view>

namespace ferry {

/// Where a context computes.
class Device {
 public:
  static constexpr Device host() { return Device{false, 0}; }
  /// The GPU with this OpenMP device number, as in `device(number)` and `omp_target_alloc`.
  static constexpr Device gpu(int number) { return Device{true, number}; }

  constexpr bool is_gpu() const { return gpu_; }
  constexpr int number() const { return number_; }
  constexpr bool operator==(const Device&) const = default;

 private:
  constexpr Device(bool gpu, int number) : gpu_(gpu), number_(number) {}
  bool gpu_;
  int number_;
};

struct DeviceChoice {
  Device device;
  std::string reason;  ///< Why "auto" found no GPU to use; otherwise empty.
};

/// Reads "host", "gpu" (that is gpu:0), "gpu:N" or "auto", and throws Error on other text. "auto" is the usable GPU
/// with the most compute units, the first among equals, or else the host.
///
/// Given a process's rank among those of its node, "gpu" and "auto" mean that rank modulo the number of GPUs, and no
/// other GPU is touched. If that one is unusable, "auto" is the host.
FERRY_API DeviceChoice choose_device(std::string_view text, std::optional<int> local_rank = std::nullopt);

/// What a context found out about its device.
struct DeviceInfo {
  std::string name;          ///< The driver's name for the GPU, or "host".
  std::string architecture;  ///< Such as "sm_90", "gfx942" or "x86_64".
  std::string pci_address;   ///< Such as "0000:c1:00.0"; empty on the host.
  int compute_units = 0;     ///< Multiprocessors, compute units or host threads.
  int wave_width = 1;        ///< Lanes that run in step: 32 or 64, and 1 on the host.
};

}  // namespace ferry
