// Variables that choose, hide or renumber GPUs.
#include <algorithm>
#include <set>

#include "offload/doctor/findings/rules.hpp"

namespace ferry::doctor {
namespace {

// Returns whether the mask left any GPU.
bool check_mask(const Node& node, Findings& findings, const Mask& mask, Severity if_all_hidden,
                const std::string& from) {
  if (mask.variable.empty() || mask.offered.empty()) return !mask.offered.empty();
  const std::string said = setting(node, mask.variable);
  if (mask.chosen.empty()) {
    findings.add(
        "gpus-hidden", if_all_hidden,
        cat(said, " hides every GPU", from, ": ", mask.problem.empty() ? "it is set but empty" : mask.problem, "."),
        "unset " + mask.variable);
  } else if (!mask.problem.empty()) {
    Strings good = split(mask.value, ',');
    good.resize(mask.chosen.size());
    findings.add("mask-invalid", warning, cat(said, " is cut short: ", mask.problem, ", and ends the list."),
                 cat("export ", mask.variable, "=", quote(join(good, ",")), "  # or correct the entry"));
  }
  return !mask.chosen.empty();
}

void check_amd_masks(const Node& node, Findings& findings, const Mask& rocr, const Mask& hip, Severity severity) {
  if (!check_mask(node, findings, rocr, severity, "") || hip.variable.empty()) return;
  const bool uses_hip =
      std::any_of(node.images.begin(), node.images.end(), [](const Image& image) { return image.model == "hip"; });
  const std::string stacked = rocr.variable.empty() ? "" : cat(", as it counts within ", setting(node, rocr.variable));
  if (!check_mask(node, findings, hip, uses_hip ? error : warning, " from HIP" + stacked) || hip.chosen == rocr.chosen)
    return;
  if (node.gpus.empty() && rocr.variable.empty()) return;  // on NVIDIA hardware it would be the only mask there is
  findings.add("masks-disagree", warning,
               cat(setting(node, hip.variable), " binds HIP but not OpenMP", stacked,
                   ". The two see different GPUs, or number them differently."),
               rocr.variable.empty() ? cat("export ROCR_VISIBLE_DEVICES=", quote(hip.value), "; unset ", hip.variable)
                                     : "unset " + hip.variable);
}

void check_masks(const Node& node, Findings& findings) {
  if (!node.gpus.empty()) {
    const Severity severity = node.visible.empty() ? error : warning;
    check_amd_masks(node, findings, node.rocr, node.hip, severity);
    check_mask(node, findings, node.cuda, severity, "");
    return;
  }
  // With no GPU to count, a large imaginary node still shows the masks that would fail on any.
  const Strings uuids(1024);
  std::vector<int> all;
  while (all.size() < uuids.size()) all.push_back(static_cast<int>(all.size()));
  const auto apply = [&](const std::string& variable, const std::vector<int>& offered) {
    return apply_mask(variable, node.facts.variable(variable), offered, uuids);
  };
  const Mask rocr = apply("ROCR_VISIBLE_DEVICES", all);
  if (node.hip.variable == "HIP_VISIBLE_DEVICES" || !rocr.variable.empty())
    check_amd_masks(node, findings, rocr, apply(node.hip.variable, rocr.chosen), warning);
  check_mask(node, findings, apply("CUDA_VISIBLE_DEVICES", all), warning, "");
}

// HIP obeys one mask, and passes over the other names for it. Some releases abort if they differ.
void check_other_hip_masks(const Node& node, Findings& findings) {
  if (!may_matter(node, Vendor::amd)) return;
  const std::string& obeyed = node.hip.variable;
  for (const char* other : {"GPU_DEVICE_ORDINAL", "CUDA_VISIBLE_DEVICES"}) {
    const std::string* value = node.facts.variable(other);
    const bool is_cudas = other[0] == 'C' && (node.has(Vendor::nvidia) || !node.has(Vendor::amd));
    if (value && !obeyed.empty() && !is_cudas && trim(*value) != trim(node.hip.value))
      findings.add(
          "masks-disagree", warning,
          cat(setting(node, other), " contradicts ", setting(node, obeyed), ", and HIP may abort as it starts."),
          cat("unset ", other));
  }
  const std::string* ordinal = node.facts.variable("GPU_DEVICE_ORDINAL");
  if (ordinal && obeyed.empty() && node.has(Vendor::amd) &&
      apply_mask("GPU_DEVICE_ORDINAL", ordinal, node.rocr.chosen, Strings(node.gpus.size(), "none")).chosen !=
          node.rocr.chosen)
    findings.add("masks-disagree", warning,
                 cat(setting(node, "GPU_DEVICE_ORDINAL"),
                     " binds OpenCL and some releases of HIP, but not OpenMP. They may see different GPUs."),
                 "unset GPU_DEVICE_ORDINAL  # ROCR_VISIBLE_DEVICES binds them all");
}

void check_cuda_numbering(const Node& node, Findings& findings) {
  if (!may_matter(node, Vendor::nvidia)) return;
  const std::string* order = node.facts.variable("CUDA_DEVICE_ORDER");
  const bool is_masked = node.facts.variable("CUDA_VISIBLE_DEVICES") != nullptr;
  std::set<std::string> models;
  for (const Gpu& gpu : node.gpus)
    if (gpu.vendor == Vendor::nvidia && !gpu.name.empty()) models.insert(gpu.name);
  if (order && !is_among({"FASTEST_FIRST", "PCI_BUS_ID"}, *order)) {
    findings.add(
        "device-order", warning,
        setting(node, "CUDA_DEVICE_ORDER") + " is neither FASTEST_FIRST nor PCI_BUS_ID, so CUDA may not start.",
        "export CUDA_DEVICE_ORDER=PCI_BUS_ID");
  } else if (models.size() > 1 && (order ? *order == "FASTEST_FIRST" : is_masked)) {
    findings.add("device-order", note, "CUDA numbers these unlike GPUs from the fastest, and nvidia-smi by their bus.",
                 "export CUDA_DEVICE_ORDER=PCI_BUS_ID");
  }
  if (is_masked && node.facts.variable("CUDA_MPS_PIPE_DIRECTORY"))
    findings.add("device-order", note,
                 cat("With ", setting(node, "CUDA_MPS_PIPE_DIRECTORY"), ", ", setting(node, "CUDA_VISIBLE_DEVICES"),
                     " counts within the GPUs of the MPS daemon."),
                 "Name the GPUs by their UUIDs.");
  const std::string* given = node.facts.variable("NVIDIA_VISIBLE_DEVICES");
  if (given && node.visible.empty() && is_among({"", "void", "none"}, *given))
    findings.add("gpus-hidden", warning, setting(node, "NVIDIA_VISIBLE_DEVICES") + " gives a container no GPU.",
                 "Start the container with NVIDIA_VISIBLE_DEVICES=all.");
}

}  // namespace

void check_visibility(const Node& node, Findings& findings) {
  check_masks(node, findings);
  check_other_hip_masks(node, findings);
  check_cuda_numbering(node, findings);
}

}  // namespace ferry::doctor
