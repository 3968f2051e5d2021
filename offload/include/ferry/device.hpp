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
  static constexpr Device host() { return Device{Kind::host, 0}; }
  /// The GPU with this OpenMP device number, as in `device(number)` and `omp_target_alloc`.
  static constexpr Device gpu(int number) { return Device{Kind::openmp, number}; }
  /// The device with this place in the Vulkan loader's list, as `vulkaninfo` shows it. It needs `ferry::vulkan`.
  static constexpr Device vulkan(int number) { return Device{Kind::vulkan, number}; }

  /// Whether it is anything but the host.
  constexpr bool is_gpu() const { return kind_ != Kind::host; }
  constexpr bool is_vulkan() const { return kind_ == Kind::vulkan; }
  constexpr int number() const { return number_; }
  constexpr bool operator==(const Device&) const = default;

 private:
  enum class Kind { host, openmp, vulkan };
  constexpr Device(Kind kind, int number) : kind_(kind), number_(number) {}
  Kind kind_;
  int number_;
};

/// "host", "gpu:N" or "vulkan:N".
FERRY_API std::string name_of(Device device);

struct DeviceChoice {
  Device device;
  std::string reason;  ///< Why "auto" found no GPU to use; otherwise empty.
};

/// Reads "host", "gpu" (that is gpu:0), "gpu:N", "vulkan", "vulkan:N" or "auto", and throws Error on other text.
/// "vulkan" is the usable Vulkan GPU with the most memory, a discrete one before any other, or else vulkan:0. "auto" is
/// OpenMP's usable GPU with the most compute units, the first among equals; or else that Vulkan GPU; or else the host.
/// It is never a Vulkan device that runs in software.
///
/// Given a process's rank among those of its node, "gpu", "vulkan" and "auto" mean that rank modulo the number of GPUs,
/// and no other of OpenMP's GPUs is touched.
FERRY_API DeviceChoice choose_device(std::string_view text, std::optional<int> local_rank = std::nullopt);

/// What a context found out about its device.
struct DeviceInfo {
  std::string name;          ///< The driver's name for the GPU, or "host".
  std::string architecture;  ///< Such as "sm_90", "gfx942" or "x86_64"; or "vulkan" or "vulkan-software".
  std::string pci_address;   ///< Such as "0000:c1:00.0"; empty on the host.
  int compute_units = 0;     ///< Multiprocessors, compute units or host threads.
  int wave_width = 1;        ///< Lanes that run in step: 32 or 64, and 1 on the host.
};

}  // namespace ferry
