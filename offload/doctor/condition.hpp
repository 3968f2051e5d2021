// How a GPU is doing just now, from amdgpu's attributes or from NVML.
#pragma once

#include "offload/doctor/facts.hpp"

namespace ferry::doctor {

class Tree;

/// What is unknown is 0, false or empty.
struct Condition {
  std::int64_t busy_percent = 0, clock_mhz = 0, top_clock_mhz = 0;
  std::int64_t power_limit_watts = 0, default_power_limit_watts = 0;
  std::int64_t memory_bytes = 0, used_bytes = 0;
  std::int64_t host_memory_limit = 0;  ///< The bytes of the host's memory that an AMD GPU may take (its GTT).
  std::int64_t uncorrected_errors = 0;
  bool repair_pending = false, repair_failed = false;  ///< Of bad rows or pages of its memory.
  bool hot = false, braked = false;                    ///< Slowed by heat, or by a signal from the board.
  std::string clock_setting;                           ///< What holds the clocks, where that is not the default.
};

/// From the attributes in the GPU's folder under /sys.
Condition read_amd_condition(Tree& tree, const std::string& directory);
/// From a "condition" record of the NVML probe.
Condition nvidia_condition(const Record& record);

}  // namespace ferry::doctor
