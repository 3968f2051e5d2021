// A finding is a pure function of the facts, so a snapshot gives the same findings anywhere.
#pragma once

#include "offload/doctor/node.hpp"

namespace ferry::doctor {

/// The worst one found is the exit status. An error means that offload cannot work.
enum class Severity { note, warning, error };
inline constexpr int misuse_status = 3;

/// Scripts match on these: add to them, and never rename one. docs/doctor.md describes each.
inline constexpr std::string_view finding_ids[] = {
    // Driver and access
    "no-gpu", "driver-missing", "device-missing", "device-denied", "gpus-confined", "wsl", "file-unreadable",
    "probe-failed", "gpu-count",
    // Runtimes and toolchain
    "runtime-missing", "runtime-link-missing", "runtime-broken", "runtime-failed", "runtime-crash", "runtime-hang",
    "runtime-lost-gpu", "compute-mode", "rocm-mixed", "compiler-failed", "generic-isa",
    // Environment
    "offload-disabled", "default-device", "gpus-hidden", "mask-invalid", "masks-disagree", "gfx-override", "xnack",
    "slow-variable", "device-order",
    // Hardware
    "mixed-gpus", "integrated-gpu", "rare-arch", "partitioned", "pcie-atomics", "pcie-link", "peer-access", "iommu",
    "acs", "numa-balancing",
    // State
    "gpu-down", "memory-errors", "throttled", "power-limit", "clocks-held", "gpu-in-use", "apu-memory",
    // Job launch
    "queues-oversubscribed", "cpu-affinity", "ranks-unbound", "ranks-isolated", "mpi-gpu-support", "resource-limit",
    "cgroup-limit",
    // The binary
    "no-device-code", "host-image", "arch-mismatch", "feature-mismatch", "image-version", "image-unchecked",
    "unified-memory", "generic-kernels", "fp-atomics", "library-missing", "toolchain-mismatch", "openmp-runtimes",
    // The capability table
    "kernels-not-built", "openmp-lost-gpu", "kernel-failed",
    // Vulkan
    "vulkan-not-built", "vulkan-missing", "vulkan-failed", "vulkan-unusable", "vulkan-software", "vulkan-no-matrices",
    "vulkan-memory"};

struct Finding {
  std::string id;
  Severity severity = Severity::note;
  std::string cause, fix;
};

/// The worst first, and within one severity the lowest layer first.
std::vector<Finding> diagnose(const Node& node, std::optional<int> expected_gpus = {});
/// Likewise for Vulkan, which needs none of those layers.
std::vector<Finding> diagnose_vulkan(const Node& node, std::optional<int> expected_gpus = {});
Severity worst(const std::vector<Finding>& findings);

/// Whether a variable belongs among the facts. The rest of the environment, which may hold secrets, is never kept.
bool is_read_by_findings(std::string_view variable);

}  // namespace ferry::doctor
