// The doctor's own failures, which must not be taken for the node's.
#include "offload/doctor/findings/rules.hpp"

namespace ferry::doctor {

void check_probes(const Node& node, Findings& findings) {
  const std::map<std::string, const char*> scans = {{"files", "/sys, /proc and /dev"},
                                                    {"paths", "LD_LIBRARY_PATH and PATH"},
                                                    {"cgroups", "the control groups"},
                                                    {"nvml", "the state of NVIDIA's GPUs"}};
  const std::string lift = lift_memory_limits(node);
  for (const auto& [name, probe] : node.facts.probes) {
    const auto scan = scans.find(name);
    if (scan == scans.end() ? !probe.broke() : probe.finished()) continue;
    const std::string subject = scan != scans.end() ? cat("The scan of ", scan->second) : "The probe " + quote(name);
    const std::string cause = cat(subject, " ", probe.fate(), ", so this report is incomplete.");
    if (probe.end == Probe::End::timeout) {
      findings.add("file-unreadable", warning, cause,
                   "Look for a hung driver or file system in dmesg, or allow more time with --timeout.");
    } else {
      findings.add("probe-failed", warning, cause,
                   advice(probe, lift.empty() ? "Run it again with room for more processes and memory." : lift));
    }
  }
}

}  // namespace ferry::doctor
