// What the capability table showed.
#include "offload/doctor/findings/rules.hpp"

namespace ferry::doctor {
namespace {

std::string helper_path(const Node& node) {
  const auto steps = node.records("helper", "step");
  return steps.empty() ? "libexec/ferry-doctor-kernels" : steps[0]->text("path");
}

void check_not_built(const Node& node, Findings& findings) {
  const auto gpus =
      gpus_where(node, [](const Gpu& gpu) { return gpu.capabilities[0].outcome == "not built" && !gpu.isa.empty(); });
  if (gpus.empty()) return;
  Strings archs;
  for (const int gpu : gpus) add_once(archs, processor(node.gpus[gpu].isa));
  findings.add(
      "kernels-not-built", note,
      cat("No kernel was run on ", name_gpus(gpus), ": ", helper_path(node),
          node.facts.probe("helper") ? " has no image for " + join(archs) : " was not built or installed", "."),
      "Build Ferry with clang and -DFERRY_GPU_ARCHS=" + quote(join(archs, ";")));
}

void check_lost(const Node& node, Findings& findings) {
  const auto lost = gpus_where(node, [](const Gpu& gpu) { return gpu.layers[openmp_layer] == State::lost; });
  if (lost.empty()) return;
  const Probe& probe = *node.facts.probe("kernels 0");
  std::string fix =
      "Mend any runtime finding first. Otherwise libomptarget lacks the plugin for this GPU or rejects the image: see "
      "ferry-doctor " +
      quote(helper_path(node));
  if (has_generic_isa(node.gpus[lost[0]]))
    fix = cat("This ROCm lists a generic ISA, which LLVM 19's libomptarget takes for the GPU's own. ", newer_runtime);
  findings.add(
      "openmp-lost-gpu", losing_gpus(node),
      cat("The runtime shows ", name_gpus(lost), ", but OpenMP does not: ", helper_path(node), " ",
          probe.last("devices") ? "finds no such device, so target regions would run on the host" : probe.fate(), "."),
      advice(probe, fix));
}

void check_cells(const Node& node, Findings& findings, std::size_t check) {
  const std::string name = check_names[check];
  for (const std::string_view outcome : {"wrong value", "crash", "hang"}) {
    const auto gpus = gpus_where(node, [&](const Gpu& gpu) { return gpu.capabilities[check].outcome == outcome; });
    if (gpus.empty()) continue;
    const Cell& cell = node.gpus[gpus[0]].capabilities[check];
    const std::string usual =
        name == "host_memory"   ? "Keep atomics in device memory, and build without -munsafe-fp-atomics."
        : name == "device_copy" ? "Boot with iommu=pt and turn ACS off (administrator), or copy through the host."
        : check == 0            ? "Mend any other finding first, then look in dmesg for a GPU fault."
                                : "Avoid this feature with this toolchain, or rebuild with another LLVM release.";
    findings.add("kernel-failed", check == 0 ? losing_gpus(node) : warning,
                 cat("The check ", name, " on ", name_gpus(gpus), " ends in a ", outcome,
                     cell.probe ? cat(": ", helper_path(node), " ", cell.probe->fate()) : "", "."),
                 cell.probe ? advice(*cell.probe, usual) : usual);
  }
}

}  // namespace

void check_kernels(const Node& node, Findings& findings) {
  check_not_built(node, findings);
  check_lost(node, findings);
  for (std::size_t check = 0; check < check_names.size(); ++check) check_cells(node, findings, check);
}

}  // namespace ferry::doctor
