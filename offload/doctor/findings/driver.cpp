// From the PCI bus to the device files.
#include <algorithm>
#include <cerrno>

#include "offload/doctor/findings/rules.hpp"

namespace ferry::doctor {
namespace {

void check_files(const Node& node, Findings& findings) {
  // One finding for each kind of damage, however many files have it.
  std::map<std::string, Strings> by_problem;
  for (const BadFile& file : node.system.bad_files) add_once(by_problem[file.problem], located(node, file.path));
  for (auto& [problem, paths] : by_problem) {
    constexpr std::size_t most = 32;
    const std::string more = paths.size() > most ? cat(" and ", paths.size() - most, " more") : "";
    paths.resize(std::min(paths.size(), most));
    findings.add(
        "file-unreadable", warning,
        cat(paths.size() > 1 ? "Each of " : "", join(paths), more, " ", problem, ". What it describes is unknown."),
        cat("ls -ld ", quote(paths[0]), "  # then look for driver errors in dmesg, or copy the tree again"));
  }
}

bool is_listed(const Node& node, const PciDevice& device) {
  return std::any_of(node.gpus.begin(), node.gpus.end(),
                     [&](const Gpu& gpu) { return gpu.bus.address == device.address; });
}

// Returns the cause and the fix, or nothing if the GPU may only be hidden from this job.
std::optional<std::pair<std::string, std::string>> why_unlisted(const Node& node, const PciDevice& device) {
  const System& system = node.system;
  const bool amd = device.vendor == Vendor::amd;
  const std::string module = amd ? "amdgpu" : "nvidia";
  if (!device.driver.empty() && device.driver != module)
    return {
        {cat("is bound to ", device.driver, ", not ", module),
         device.driver == "vfio-pci"
             ? cat("It is set aside for a virtual machine. To take it back: sudo driverctl unset-override ",
                   quote(device.address))
             : cat("Install the ", module, " driver, blacklist ", device.driver, " in /etc/modprobe.d, and reboot.")}};
  if (!amd) {
    if (device.driver.empty() && system.nvidia_version.empty())
      return {{"has no driver: the nvidia module is not loaded",
               "sudo modprobe nvidia  # if that fails, install NVIDIA's driver for this kernel"}};
    // A container is shown the host's bus, but only its own GPUs under /proc/driver.
    if (!device.driver.empty() &&
        !gpus_where(node, [](const Gpu& gpu) { return gpu.vendor == Vendor::nvidia; }).empty())
      return std::nullopt;
    return {{"is not listed by the nvidia driver, which has refused or excluded it",
             "sudo dmesg | grep NVRM  # it may need another driver branch"}};
  }
  if (!system.confined.empty() || system.unread_nodes) return std::nullopt;
  if (device.driver.empty() && system.amdgpu_state != "live")
    return {{"has no driver: the amdgpu module is not loaded",
             "sudo modprobe amdgpu  # and check /etc/modprobe.d and /proc/cmdline for a blacklist or nomodeset"}};
  return {{"has no KFD node: the driver refused the chip, or its PCIe path lacks atomics",
           "sudo dmesg | grep -iE 'kfd|amdgpu'  # then use a newer kernel, or a slot wired to the CPU"}};
}

void check_bus(const Node& node, Findings& findings) {
  const System& system = node.system;
  for (const PciDevice& device : system.pci) {
    const auto why = is_listed(node, device) ? std::nullopt : why_unlisted(node, device);
    if (!why) continue;
    // A screen's adapter from the other vendor, or a GPU lent to a guest, is no fault beside GPUs that work.
    const bool has_sibling = !gpus_where(node, [&](const Gpu& gpu) { return gpu.vendor == device.vendor; }).empty();
    const bool spare = device.driver == "vfio-pci" || (device.device_class >> 8 == 0x0300 && !has_sibling);
    findings.add("driver-missing", spare && node.any_gpu_works() ? note : losing_gpus(node),
                 cat("The ", device.vendor == Vendor::amd ? "AMD" : "NVIDIA", " GPU at ",
                     located(node, device.directory), " ", why->first, "."),
                 why->second);
  }
}

// Returns whether this is WSL, where no check of the bus or of KFD applies.
bool check_wsl(const Node& node, Findings& findings) {
  const System& system = node.system;
  // Some cloud kernels are named "microsoft" too.
  if (!system.dxg && !contains(system.kernel, "WSL")) return false;
  const std::string dxg = located(node, "/dev/dxg");
  if (!system.dxg) {
    findings.add("wsl", error, cat("This is WSL, and ", dxg, " is absent: Windows shares no GPU with it."),
                 "Install the vendor's Windows driver, then run in Windows: wsl --update");
  } else if (node.gpus.empty()) {
    findings.add(
        "wsl", error,
        cat("This is WSL, where GPUs are reached through ", dxg, " and not /dev/kfd, and no runtime here finds one."),
        "AMD: install ROCm's WSL runtime or librocdxg, and before ROCm 7.13: export HSA_ENABLE_DXG_DETECTION=1. "
        "NVIDIA: export LD_LIBRARY_PATH=/usr/lib/wsl/lib:$LD_LIBRARY_PATH");
  } else {
    findings.add("wsl", note,
                 cat("This is WSL: GPUs are reached through ", dxg, ", so the driver's own files were not checked."),
                 "Name the architecture when compiling, as --offload-arch=native may find none.");
  }
  return true;
}

void report_denied(const Node& node, Findings& findings, const std::string& owner, const Strings& paths,
                   bool container) {
  const Strings parts = words(owner);
  const auto field = [&](std::size_t i) { return i < parts.size() ? parts[i] : ""; };
  const std::string gid = field(1), group = field(4).empty() ? gid : field(4);
  const bool group_may = (to_number(field(0)).value_or(0) & 060) == 060, held = field(2) == "1",
             listed = field(3) == "1";
  std::string why = cat("this process is not in the owning group, ", group, " (", gid, ")");
  std::string fix = cat("sudo usermod -aG ", quote(group), " \"$USER\"  # then log in again");
  if (!group_may || held) {
    why = group_may ? "a security policy or an ACL forbids it" : "its mode lets no group read and write";
    fix = group_may ? cat("getfacl ", quote(paths[0]), "  # and check SELinux or AppArmor")
                    : cat("sudo chmod g+rw ", quote(paths[0]), "  # and keep it so with a udev rule");
  } else if (listed) {
    why = cat("the user has joined the group ", group, " since this login began");
    fix = cat("newgrp ", quote(group), "  # or log in again");
  } else if (container) {
    fix = cat("Start the container with --group-add ", gid, ": the number counts, not the name.");
  }
  findings.add("device-denied", losing_gpus(node), cat("Permission to open ", join(paths), " is denied: ", why, "."),
               fix);
}

std::vector<const DeviceFile*> needed_device_files(const Node& node) {
  const System& system = node.system;
  bool amd = !system.confined.empty(), nvidia = false, cuda_works = !node.records("unmasked cuda", "device").empty();
  std::vector<const DeviceFile*> files;
  for (const Gpu& gpu : node.gpus) {
    (gpu.vendor == Vendor::amd ? amd : nvidia) = true;
    cuda_works |= gpu.vendor == Vendor::nvidia && gpu.in_runtime;
    files.push_back(&gpu.device);
  }
  if (amd || system.kfd.error != ENOENT) files.insert(files.begin(), &system.kfd);
  if (nvidia && !cuda_works) files.insert(files.end(), {&system.nvidia_control, &system.nvidia_uvm});
  return files;
}

void check_device_files(const Node& node, Findings& findings) {
  const bool container = node.system.container || node.facts.variable("APPTAINER_CONTAINER") ||
                         node.facts.variable("SINGULARITY_CONTAINER");
  Strings absent, withheld;
  std::map<std::string, Strings> denied;
  for (const std::string& path : node.system.confined) withheld.push_back(located(node, path));
  for (const DeviceFile* file : needed_device_files(node)) {
    const std::string path = located(node, file->path);
    if (file->error == ENOENT) {
      add_once(absent, path);
    } else if (file->error == EPERM) {
      add_once(withheld, path);
    } else if (file->error == EACCES) {
      add_once(denied[file->owner], path);
    } else if (file->error) {
      findings.add("device-denied", losing_gpus(node), cat(path, " cannot be opened: ", error_text(file->error), "."),
                   "sudo dmesg | grep -iE 'kfd|amdgpu|NVRM'  # the driver may have refused the GPU or be stuck");
    }
  }
  for (const auto& [owner, paths] : denied) report_denied(node, findings, owner, paths, container);

  // A job or container that was given some of the GPUs is as it should be.
  const bool some_open =
      !gpus_where(node, [](const Gpu& gpu) { return gpu.layers[driver_layer] == State::ok; }).empty();
  if (!absent.empty()) {
    const bool nvidia = file_name(absent[0]).starts_with("nvidia");
    findings.add(
        "device-missing", some_open && container && node.any_gpu_works() ? note : losing_gpus(node),
        cat("The driver lists GPUs, but there is no ", join(absent), container ? " in this container." : "."),
        container ? nvidia
                        ? "Start the container with --gpus all (Docker) or --nv (Apptainer)."
                        : "Start the container with --device /dev/kfd --device /dev/dri (Docker) or --rocm (Apptainer)."
        : nvidia  ? "sudo nvidia-modprobe -u -c 0  # in a container: --gpus all"
                  : "sudo udevadm trigger  # in a container: --device /dev/kfd --device /dev/dri");
  }
  if (!withheld.empty())
    findings.add("gpus-confined", some_open ? note : error,
                 cat("A device cgroup, as a scheduler or container sets up, withholds ", join(withheld), "."),
                 "To use more GPUs, ask for them: srun --gpus=N, or the container's device options.");
}

}  // namespace

void check_driver(const Node& node, Findings& findings) {
  if (!node.cut_short("files") && !check_wsl(node, findings)) {
    if (node.gpus.empty() && node.system.pci.empty() && node.system.confined.empty())
      findings.add(
          "no-gpu", error,
          cat("No AMD or NVIDIA GPU is on the bus (", located(node, "/sys/bus/pci/devices"), ") or known to a driver."),
          "On a cluster, leave the login node: srun --gpus=1 ferry-doctor. In a virtual machine, pass a GPU through.");
    check_bus(node, findings);
    check_device_files(node, findings);
  }
  check_files(node, findings);
}

}  // namespace ferry::doctor
