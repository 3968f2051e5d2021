#include "offload/doctor/findings/rules.hpp"

#include <algorithm>

namespace ferry::doctor {

void Findings::add(Id id, Severity severity, const std::string& cause, const std::string& fix) {
  Finding finding{std::string(id.text), severity, printable(cause), printable(fix)};
  for (const Finding& known : list)
    if (known.id == finding.id && known.cause == finding.cause) return;
  list.push_back(std::move(finding));
}

std::vector<Finding> Findings::worst_first() const {
  std::vector<Finding> sorted;
  for (const Severity severity : {error, warning, note})
    for (const Finding& finding : list)
      if (finding.severity == severity) sorted.push_back(finding);
  return sorted;
}

Severity losing_gpus(const Node& node) { return node.any_gpu_works() ? warning : error; }

std::string name_gpus(std::vector<int> gpus) {
  std::sort(gpus.begin(), gpus.end());
  gpus.erase(std::unique(gpus.begin(), gpus.end()), gpus.end());
  Strings runs;
  for (std::size_t first = 0, last = 0; first < gpus.size(); first = ++last) {
    while (last + 1 < gpus.size() && gpus[last + 1] == gpus[last] + 1) ++last;
    runs.push_back(first == last ? cat(gpus[first]) : cat(gpus[first], "-", gpus[last]));
  }
  return gpus.empty() ? "no GPU" : cat(gpus.size() == 1 ? "GPU " : "GPUs ", join(runs));
}

std::string setting(const Node& node, std::string_view variable) {
  return cat(variable, "=", quote(*node.facts.variable(variable)));
}

std::string name_bytes(std::int64_t bytes) {
  return bytes >> 30 < 4 ? cat(bytes >> 20, " MiB") : cat(bytes >> 30, " GiB");
}

std::string located(const Node& node, std::string_view path) { return cat(node.facts.root, path); }

std::vector<const Record*> linked(const Node& node, std::string_view prefix) {
  std::vector<const Record*> found = node.records("binary", "library");
  std::erase_if(found, [&](const Record* library) { return !library->text("name").starts_with(prefix); });
  return found;
}

bool may_matter(const Node& node, Vendor vendor) {
  return node.has(vendor) || !node.has(vendor == Vendor::amd ? Vendor::nvidia : Vendor::amd);
}

std::string lift_memory_limits(const Node& node) {
  Strings commands;
  for (const Record* limit : node.records("paths", "limit"))
    if (is_among({"v", "d"}, limit->text("flag")))
      commands.push_back(cat("ulimit -", limit->text("flag"), " unlimited"));
  return join(commands, "; ");
}

bool needs_unified_memory(const Node& node) {
  for (const Record* object : node.records("binary", "object"))
    if (object->number("unified_memory")) return true;
  return false;
}

bool xnack_is_on(const Node& node, const Gpu& gpu) {
  if (const Library* hsa = node.library("hsa"))
    for (const Record* answer : node.records(hsa->key, "xnack"))
      if (!answer->number("on")) return false;
  return contains(gpu.isa, "xnack+");
}

static void check_count(const Node& node, Findings& findings, int expected) {
  const auto working = gpus_where(node, [](const Gpu& gpu) { return gpu.visible && gpu.works(); });
  if (std::ssize(working) == expected) return;
  const bool fewer = std::ssize(working) < expected;
  findings.add("gpu-count", fewer ? error : warning,
               cat("--expect-gpus is ", expected, ", and what is known to work is ", name_gpus(working), "."),
               fewer ? "See the other findings. If there are none, the bus has lost a GPU: look in dmesg, and reboot."
                     : "Bind the job to its own GPUs, as with srun --gpus=N.");
}

std::vector<Finding> diagnose(const Node& node, std::optional<int> expected_gpus) {
  Findings findings;
  for (const auto check : {check_probes, check_driver, check_environment, check_runtimes, check_kernels, check_images,
                           check_linking, check_hardware, check_state, check_limits, check_launch})
    check(node, findings);
  // Whatever the rules made of it, a node where no GPU gets through does not pass.
  if (!node.any_gpu_works() && worst(findings.list) != error && !node.cut_short("files"))
    findings.add("no-gpu", error, "No GPU gets through all the layers.", "Start with the warnings below.");
  if (expected_gpus) check_count(node, findings, *expected_gpus);
  return findings.worst_first();
}

Severity worst(const std::vector<Finding>& findings) {
  Severity result = note;
  for (const Finding& finding : findings) result = std::max(result, finding.severity);
  return result;
}

}  // namespace ferry::doctor
