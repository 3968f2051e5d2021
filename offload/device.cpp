// Devices by name.
#include <ferry/device.hpp>

#include "offload/backend.hpp"
#include "offload/build_config.hpp"
#include "offload/target_runtime.hpp"
#include "offload/text.hpp"

namespace ferry {
namespace {

int count_openmp_gpus() { return FERRY_OFFLOAD ? std::max(TargetRuntime{}.device_count(), 1) : 1; }

// GPU 0 is tried even where there is none, for the reason.
DeviceChoice best_of_openmp(std::optional<int> local_rank) {
  const int gpus = count_openmp_gpus(), own = local_rank.value_or(0) % gpus;
  DeviceChoice choice{Device::host(), ""};
  int most_units = 0;
  for (int number = own; number < (local_rank ? own + 1 : gpus); ++number) {
    try {
      if (const int units = open_backend(Device::gpu(number), {})->info().compute_units; units > most_units) {
        choice = {Device::gpu(number), ""};
        most_units = units;
      }
    } catch (const Error& error) {
      if (number == own) choice.reason = error.what();
    }
  }
  return choice;
}

DeviceChoice best_of_vulkan(std::optional<int> local_rank) {
  try {
    const std::vector<int> numbers = best_vulkan_devices();
    return {numbers.empty() ? Device::host() : Device::vulkan(numbers[local_rank.value_or(0) % numbers.size()]), ""};
  } catch (const Error& error) {
    return {Device::host(), error.what()};
  }
}

}  // namespace

std::string name_of(Device device) {
  return device.is_gpu() ? fmt::format("{}:{}", device.is_vulkan() ? "vulkan" : "gpu", device.number()) : "host";
}

DeviceChoice choose_device(std::string_view text, std::optional<int> local_rank) {
  if (local_rank.value_or(0) < 0) fail("the local rank is {}; expected 0 or more", local_rank.value_or(0));
  const auto number_after = [&](std::string_view prefix) {
    return text.starts_with(prefix) ? parse_number(text.substr(prefix.size())) : std::nullopt;
  };
  if (text == "host") return {Device::host(), ""};
  if (text == "gpu") return {Device::gpu(local_rank ? *local_rank % count_openmp_gpus() : 0), ""};
  if (const auto number = number_after("gpu:")) return {Device::gpu(*number), ""};
  if (const auto number = number_after("vulkan:")) return {Device::vulkan(*number), ""};
  if (text == "vulkan") {
    const Device best = best_of_vulkan(local_rank).device;
    return {best.is_gpu() ? best : Device::vulkan(0), ""};
  }
  if (text != "auto") fail("the device \"{}\" is none of auto, host, gpu:N and vulkan:N", text);

  DeviceChoice first = best_of_openmp(local_rank);
  if (first.device.is_gpu()) return first;
  DeviceChoice second = best_of_vulkan(local_rank);
  if (!second.device.is_gpu()) second.reason = first.reason + (second.reason.empty() ? "" : "; and " + second.reason);
  return second;
}

}  // namespace ferry
