// The machine as /sys, /proc and /dev describe it.
#pragma once

#include "offload/doctor/condition.hpp"

namespace ferry::doctor {

/// Answers questions about files: from the disk while probing, from the facts afterwards.
class Tree {
 public:
  /// Cuts a file down to what findings need, before it is recorded. It is given at most the first 64 KiB.
  using Digest = std::string (*)(std::string_view content);

  virtual ~Tree() = default;
  /// `question` is "read", "list" (a name a line), "resolve" (the real path), "exists", "access" or "open". The last
  /// two ask for reading and writing; on EACCES their text is "MODE GID HELD LISTED GROUP".
  virtual File ask(std::string_view question, const std::string& path, Digest digest) = 0;
};

enum class Vendor { amd, nvidia };

struct DeviceFile {
  std::string path;
  int error = 0;
  std::string owner;  ///< See Tree::ask.
};

/// A PCI device or a bridge above it. Unknown widths and speeds are 0; speeds are in MT/s.
struct PciHop {
  std::string address, directory;
  int vendor = 0, width = 0, max_width = 0, speed = 0, max_speed = 0;
  std::string acs;  ///< "redirect", "direct", or "unknown" without root.
};

struct PciDevice {
  std::string address, directory;
  Vendor vendor = Vendor::amd;
  int device_class = 0;
  std::string driver, iommu, local_cpus, partition_mode;
  std::uint64_t vram = 0, visible_vram = 0;
  std::vector<PciHop> hops;  ///< The device first, the root port last.
};

struct KfdLink {
  std::string path;
  int to = 0, type = 0, flags = 0;
  bool direct = false;  ///< From io_links rather than p2p_links.
};

/// A GPU as its kernel driver lists it.
struct DriverGpu {
  Vendor vendor = Vendor::amd;
  std::string name, arch, pci, uuid;
  int compute_units = 0, wave_width = 0;
  std::uint64_t memory = 0;
  DeviceFile device;  ///< The render node, or /dev/nvidiaN.
  PciDevice bus;      ///< With no address if the bus does not show it.
  Condition condition;

  // From KFD alone.
  int node = -1, queue_slots = 0, queues = 0;
  int runtime_node = 0;  ///< ROCr's number for the node, which counts CPUs and skips what a cgroup hides.
  bool sram_ecc = false, private_vram = false, all_links_listed = false;
  std::vector<KfdLink> links;
};

struct BadFile {
  std::string path, problem;
};

struct System {
  std::vector<PciDevice> pci;   ///< AMD and NVIDIA display controllers and accelerators.
  std::vector<DriverGpu> gpus;  ///< KFD's order, then NVIDIA's.
  std::vector<int> cpu_nodes;
  Strings confined;  ///< Files of GPUs that a device cgroup withholds.
  int unread_nodes = 0;
  std::int64_t memory_bytes = 0;
  std::vector<BadFile> bad_files;
  DeviceFile kfd, nvidia_control, nvidia_uvm;
  std::string kernel, amdgpu_state, noretry, nvidia_version, numa_balancing, allowed_cpus;
  bool container = false, virtual_machine = false, dxg = false;
};

System read_system(Tree& tree);
System read_system(const Facts& facts);
/// From the disk, in the calling process, which a wedged GPU can block.
System read_this_system();

}  // namespace ferry::doctor
