// The Vulkan loader, its drivers and their devices.
#include <algorithm>

#include "offload/doctor/findings/rules.hpp"

namespace ferry::doctor {
namespace {

bool is_software(const Record* adapter) { return adapter->text("kind") == "software"; }
bool is_usable_gpu(const Record* adapter) { return !is_software(adapter) && adapter->text("lacks").empty(); }

std::string how_to_get_a_driver(const Node& node) {
  for (const char* variable :
       {"VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_LOADER_DRIVERS_SELECT", "VK_LOADER_DRIVERS_DISABLE"})
    if (node.facts.variable(variable)) return cat("unset ", variable, "  # which hides other drivers");
  for (const DriverGpu& gpu : node.system.gpus)
    if (gpu.device.error != 0) return cat("ls -l ", quote(located(node, gpu.device.path)), "  # and get access to it");
  if (node.has(Vendor::nvidia))
    return node.system.container ? "Start the container with NVIDIA_DRIVER_CAPABILITIES=all."
                                 : "Install libvulkan1, and the graphics part of NVIDIA's driver.";
  return "sudo apt-get install libvulkan1 mesa-vulkan-drivers  # and join the group that owns /dev/dri/renderD*";
}

void check_usable(const Node& node, const Record& adapter, const std::string& name, Findings& findings) {
  const std::int64_t memory = adapter.number("memory_bytes"), free = adapter.number("free_bytes");
  if (adapter.text("matrices").empty())
    findings.add("vulkan-no-matrices", note,
                 cat(name, " has no cooperative matrices that Ferry can use, so prompts are slower."),
                 "If it has matrix units, install a newer driver.");
  if (free < memory / 2)
    findings.add("vulkan-memory", note,
                 cat(name, " has only ", name_bytes(free), " free, of ", name_bytes(memory), "."),
                 "End the programs that hold the rest.");
  if (adapter.text("kind") == "integrated" && memory < node.system.memory_bytes / 4 * 3)
    findings.add(
        "vulkan-memory", note,
        cat(name, " may use ", name_bytes(memory), ", and the host has ", name_bytes(node.system.memory_bytes), "."),
        "For larger models, raise the driver's limit: on AMD, ttm.pages_limit on the kernel command line.");
}

}  // namespace

std::vector<Finding> diagnose_vulkan(const Node& node, std::optional<int> expected_gpus) {
  Findings findings;
  const Probe* probe = node.facts.probe("vulkan");
  const std::vector<const Record*> adapters = node.records("vulkan", "adapter");
  const auto usable = std::ranges::count_if(adapters, is_usable_gpu);
  if (!probe || probe->last("not-built")) {
    findings.add("vulkan-not-built", error, "The doctor that gathered these facts was built without Vulkan.",
                 "Build with -DFERRY_VULKAN=ON.");
  } else if (!probe->finished()) {
    findings.add("vulkan-failed", error, cat("Asking the Vulkan loader for its devices ", probe->fate(), "."),
                 "VK_LOADER_DEBUG=driver vulkaninfo --summary  # then name the drivers that work in VK_DRIVER_FILES");
  } else if (const Record* problem = probe->last("problem")) {
    findings.add("vulkan-missing", error, cat("There is no Vulkan device: ", problem->text("text"), "."),
                 how_to_get_a_driver(node));
  }
  for (std::size_t i = 0; i < adapters.size(); ++i) {
    const Record& adapter = *adapters[i];
    const std::string name = cat("vulkan:", i, " (", adapter.text("name"), ")");
    if (is_usable_gpu(&adapter)) {
      check_usable(node, adapter, name, findings);
    } else if (!is_software(&adapter)) {
      findings.add("vulkan-unusable", usable > 0 ? warning : error, cat(name, " lacks ", adapter.text("lacks"), "."),
                   "Install a newer driver.");
    } else if (std::ranges::all_of(adapters, is_software)) {
      findings.add("vulkan-software", error,
                   cat(name, " runs in software, far slower than the host's own loops, and there is no other kind."),
                   how_to_get_a_driver(node));
    } else if (i == 0) {
      findings.add("vulkan-software", warning, cat(name, " runs in software, though it comes first."),
                   "Pass --device vulkan, with no number.");
    }
  }
  if (expected_gpus && usable != *expected_gpus)
    findings.add("gpu-count", usable < *expected_gpus ? error : warning,
                 cat("--expect-gpus is ", *expected_gpus, ", and Vulkan has ", usable, " that Ferry can use."),
                 "Compare vulkaninfo --summary with lspci.");
  return findings.worst_first();
}

}  // namespace ferry::doctor
