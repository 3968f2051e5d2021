// How the GPUs are doing: clocks, power, heat and memory.
#include <algorithm>

#include "offload/doctor/findings/rules.hpp"

namespace ferry::doctor {
namespace {

std::string clocks(const Condition& now) {
  return now.clock_mhz && now.top_clock_mhz ? cat(" It runs at ", now.clock_mhz, " of ", now.top_clock_mhz, " MHz.")
                                            : "";
}

void check_speed(const Gpu& gpu, const std::string& name, Findings& findings) {
  const Condition& now = gpu.condition;
  const bool amd = gpu.vendor == Vendor::amd;
  const bool capped = now.power_limit_watts && now.power_limit_watts < now.default_power_limit_watts;
  // A heavy load alone takes up to a third off the clock.
  const bool slow = now.busy_percent >= 80 && now.clock_mhz && now.clock_mhz < now.top_clock_mhz / 2;
  if (now.hot)
    findings.add("throttled", warning, cat(name, " is at the temperature at which it slows down.", clocks(now)),
                 "Have its cooling checked.");
  if (now.braked)
    findings.add("throttled", warning, cat(name, " is slowed by a signal from its board or power supply.", clocks(now)),
                 "Have its power cables and the node's supplies checked.");
  if (capped)
    findings.add("power-limit", now.power_limit_watts < now.default_power_limit_watts / 5 * 4 ? warning : note,
                 cat(name, " is limited to ", now.power_limit_watts, " W, and its default is ",
                     now.default_power_limit_watts, " W."),
                 cat(amd ? "sudo rocm-smi --resetpoweroverdrive"
                         : cat("sudo nvidia-smi -i ", gpu.pci, " -pl ", now.default_power_limit_watts),
                     "  # unless the site means it so"));
  const std::string release =
      amd ? "sudo rocm-smi --setperflevel auto" : "sudo nvidia-smi -rac && sudo nvidia-smi -rgc";
  if (!now.clock_setting.empty()) {
    findings.add("clocks-held", warning,
                 cat(name, " has its clocks held by a setting: ", now.clock_setting, ".", clocks(now)), release);
  } else if (slow && !now.hot && !now.braked && !capped) {
    findings.add("clocks-held", warning, cat(name, " is busy, and gives no reason for its low clock.", clocks(now)),
                 release);
  }
}

void check_memory(const Node& node, const Gpu& gpu, const std::string& name, Findings& findings) {
  const Condition& now = gpu.condition;
  const std::string reset =
      gpu.vendor == Vendor::amd ? "Reboot the node." : cat("sudo nvidia-smi -i ", gpu.pci, " -r  # once it is idle");
  if (now.repair_failed) {
    findings.add("memory-errors", warning, cat(name, " has bad memory that it cannot set aside."),
                 "Take it out of service, and have it replaced.");
  } else if (now.repair_pending) {
    findings.add("memory-errors", warning, cat(name, " has bad memory, which it sets aside at its next reset."), reset);
  } else if (now.uncorrected_errors) {
    findings.add("memory-errors", warning,
                 cat(name, " has had ", now.uncorrected_errors, " uncorrected errors since its driver was loaded."),
                 reset);
  }
  // A driver, and a screen, take some for themselves.
  if (!is_integrated(gpu.arch) && now.memory_bytes && now.used_bytes > now.memory_bytes / 4)
    findings.add(
        "gpu-in-use", now.used_bytes > now.memory_bytes / 10 * 9 ? warning : note,
        cat("Other processes hold ", name_bytes(now.used_bytes), " of the ", name_bytes(now.memory_bytes), " of ", name,
            "."),
        cat(gpu.vendor == Vendor::amd ? "rocm-smi --showpids" : "nvidia-smi", "  # and end any that a job left"));

  const std::int64_t host = node.system.memory_bytes, allowed = std::max(now.host_memory_limit, now.memory_bytes);
  if (is_integrated(gpu.arch) && node.gpus.size() == 1 && now.host_memory_limit && allowed < host / 4 * 3)
    findings.add(
        "apu-memory", note, cat(name, " may use ", name_bytes(allowed), ", and the host has ", name_bytes(host), "."),
        cat("For larger models, add ttm.pages_limit=", host / 8 * 7 / 4096,
            " to the kernel command line (amdttm. with AMD's own driver package), and raise any amdgpu.gttsize."));
}

}  // namespace

void check_state(const Node& node, Findings& findings) {
  for (const Record* gpu : node.records("nvml", "down"))
    findings.add("gpu-down", losing_gpus(node),
                 cat("The GPU that nvidia-smi numbers ", gpu->text("index"), " has left the bus, or needs a reset."),
                 "sudo dmesg | grep Xid  # then power the node off and on");
  for (const int gpu : node.visible) {
    check_speed(node.gpus[gpu], name_gpus({gpu}), findings);
    check_memory(node, node.gpus[gpu], name_gpus({gpu}), findings);
  }
}

}  // namespace ferry::doctor
