#include "offload/doctor/condition.hpp"

#include <algorithm>

#include "offload/doctor/system.hpp"

namespace ferry::doctor {
namespace {

std::int64_t count_in(std::string_view text) {
  return static_cast<std::int64_t>(std::min(to_number(text).value_or(0), std::uint64_t{1} << 52));
}

// A sensor that a chip lacks, or that sleeps with it, gives an error, so none is complained of.
struct Attributes {
  std::string text(const std::string& name) const {
    return std::string(trim(tree.ask("read", cat(directory, "/", name), nullptr).text));
  }
  std::int64_t number(const std::string& name) const { return count_in(text(name)); }
  Strings list(const std::string& name) const {
    return split(tree.ask("list", cat(directory, "/", name), nullptr).text, '\n');
  }

  Tree& tree;
  std::string directory;
};

// Lines such as "1: 1700Mhz *", where the star marks the present level.
void read_clock_levels(const std::string& levels, Condition& condition) {
  for (const std::string& line : split(levels, '\n')) {
    const std::vector<int> mhz = version_after(line, ": ");
    if (mhz.empty()) continue;
    condition.top_clock_mhz = std::max<std::int64_t>(condition.top_clock_mhz, mhz[0]);
    if (contains(line, "*")) condition.clock_mhz = mhz[0];
  }
}

void read_sensors(const Attributes& sensors, Condition& condition) {
  constexpr int margin = 3000;  // of millidegrees: the firmware holds a chip just under its critical temperature
  condition.power_limit_watts = sensors.number("power1_cap") / 1'000'000;
  condition.default_power_limit_watts = sensors.number("power1_cap_default") / 1'000'000;
  for (const std::string sensor : {"temp1", "temp2", "temp3"})
    if (const std::int64_t critical = sensors.number(sensor + "_crit"); critical > margin)
      condition.hot |= sensors.number(sensor + "_input") >= critical - margin;
}

}  // namespace

Condition read_amd_condition(Tree& tree, const std::string& directory) {
  const Attributes gpu{tree, directory};
  Condition condition;
  condition.busy_percent = gpu.number("gpu_busy_percent");
  condition.memory_bytes = gpu.number("mem_info_vram_total");
  condition.used_bytes = gpu.number("mem_info_vram_used");
  condition.host_memory_limit = gpu.number("mem_info_gtt_total");
  read_clock_levels(gpu.text("pp_dpm_sclk"), condition);
  if (const std::string level = gpu.text("power_dpm_force_performance_level"); !is_among({"auto", "high"}, level))
    condition.clock_setting = level;
  for (const std::string& name : gpu.list("hwmon")) read_sensors({tree, cat(directory, "/hwmon/", name)}, condition);
  // Each block of the chip has lines such as "ue: 0" and "ce: 1", for uncorrected and corrected errors.
  for (const std::string& name : gpu.list("ras"))
    for (const std::string& line : split(name.ends_with("_err_count") ? gpu.text("ras/" + name) : "", '\n'))
      if (line.starts_with("ue:")) condition.uncorrected_errors += count_in(line.substr(3)) % (1LL << 32);
  // A bad page is reserved (R), waits to be (P), or cannot be (F).
  for (const std::string& line : split(gpu.text("ras/gpu_vram_bad_pages"), '\n')) {
    condition.repair_pending |= line.ends_with(": P");
    condition.repair_failed |= line.ends_with(": F");
  }
  return condition;
}

Condition nvidia_condition(const Record& record) {
  // NVML's reasons. Meeting the power limit is not among them, since every GPU does that under a heavy load.
  constexpr std::int64_t clocks_set = 0x2, slowdown = 0x8, heat = 0x20 | 0x40, power_brake = 0x80;
  const std::int64_t reasons = record.number("reasons");
  return {.busy_percent = record.number("busy"),
          .clock_mhz = record.number("clock"),
          .top_clock_mhz = record.number("top_clock"),
          .power_limit_watts = record.number("power_limit") / 1000,
          .default_power_limit_watts = record.number("default_power_limit") / 1000,
          .memory_bytes = record.number("memory"),
          .used_bytes = record.number("used"),
          .uncorrected_errors = record.number("uncorrected"),
          .repair_pending = record.number("repair_pending") != 0,
          .repair_failed = record.number("repair_failed") != 0,
          .hot = (reasons & heat) != 0,
          .braked = (reasons & power_brake) || (reasons & slowdown && !(reasons & heat)),
          .clock_setting = reasons & clocks_set ? "application clocks" : ""};
}

}  // namespace ferry::doctor
