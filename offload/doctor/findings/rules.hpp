// What the files of rules share.
#pragma once

#include "offload/doctor/findings.hpp"

namespace ferry::doctor {

/// An id that is not in `finding_ids` does not compile.
struct Id {
  consteval Id(const char* name) : text(name) {
    for (std::size_t i = 0; finding_ids[i] != text;) ++i;
  }
  std::string_view text;
};

class Findings {
 public:
  /// Says nothing twice.
  void add(Id id, Severity severity, const std::string& cause, const std::string& fix);
  std::vector<Finding> worst_first() const;

  std::vector<Finding> list;
};

using enum Severity;

void check_driver(const Node& node, Findings& findings);
void check_environment(const Node& node, Findings& findings);
void check_visibility(const Node& node, Findings& findings);
void check_runtimes(const Node& node, Findings& findings);
void check_kernels(const Node& node, Findings& findings);
void check_images(const Node& node, Findings& findings);
void check_linking(const Node& node, Findings& findings);
void check_hardware(const Node& node, Findings& findings);
void check_state(const Node& node, Findings& findings);
void check_launch(const Node& node, Findings& findings);
void check_limits(const Node& node, Findings& findings);
void check_probes(const Node& node, Findings& findings);

/// What to do about what a compiler, a loader or a runtime printed; `otherwise` if none of it is known.
std::string advice(const Probe& probe, const std::string& otherwise);
/// Such as "64 MiB" or "124 GiB".
std::string name_bytes(std::int64_t bytes);

/// For a fault that costs some GPUs: an error if no GPU is left.
Severity losing_gpus(const Node& node);
/// "GPU 0" or "GPUs 0-3, 6", by their places in the report.
std::string name_gpus(std::vector<int> gpus);
/// "NAME=value" as a shell would take it. The variable must be set.
std::string setting(const Node& node, std::string_view variable);
/// The full path of a file of /sys, /proc or /dev.
std::string located(const Node& node, std::string_view path);
/// The libraries of the binary whose names start with `prefix`, in load order.
std::vector<const Record*> linked(const Node& node, std::string_view prefix);
/// A variable for one vendor does no harm on the other's node. With no GPU in sight, it may yet meet one in a job.
bool may_matter(const Node& node, Vendor vendor);
/// The command that lifts the process's limits on memory; empty if it has none.
std::string lift_memory_limits(const Node& node);
bool needs_unified_memory(const Node& node);
inline bool has_generic_isa(const Gpu& gpu) { return gpu.in_runtime && gpu.in_runtime->number("generic_isa"); }
inline constexpr const char* newer_runtime =
    "Use amdclang, LLVM 20 or later, or the libomptarget of scripts/build_llvm.sh --runtimes-only.";
bool xnack_is_on(const Node& node, const Gpu& gpu);

/// The GPUs for which `wanted(gpu)` holds.
template <class Predicate>
std::vector<int> gpus_where(const Node& node, Predicate wanted) {
  std::vector<int> found;
  for (std::size_t i = 0; i < node.gpus.size(); ++i)
    if (wanted(node.gpus[i])) found.push_back(static_cast<int>(i));
  return found;
}

/// GPUs that share a fault share a finding: this gathers them by its description.
using Groups = std::map<std::string, std::vector<int>>;

}  // namespace ferry::doctor
