#include "offload/doctor/system.hpp"

#include <linux/pci_regs.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "offload/doctor/targets.hpp"

namespace ferry::doctor {
namespace {

constexpr const char* kfd_root = "/sys/class/kfd/kfd";

// The value on the line "KEY: value".
std::string entry(std::string_view text, std::string_view key) {
  for (const std::string& line : split(text, '\n'))
    if (const std::size_t colon = line.find(':'); colon != std::string::npos && trim(line.substr(0, colon)) == key)
      return std::string(trim(std::string_view(line).substr(colon + 1)));
  return "";
}

std::string digest_allowed_cpus(std::string_view status) { return entry(status, "Cpus_allowed_list"); }

std::string digest_kibibytes(std::string_view meminfo) {
  const std::string total = entry(meminfo, "MemTotal");
  return total.substr(0, total.find(' '));
}

std::string digest_hypervisor(std::string_view cpuinfo) {
  return is_among(words(entry(cpuinfo, "flags")), "hypervisor") ? "hypervisor" : "";
}

// The rest of the file names the user and host that built the module.
std::string digest_nvidia_version(std::string_view text) {
  for (const std::string& word : words(text))
    if (version_after(word, "").size() >= 2) return word;
  return "";
}

// Without CAP_SYS_ADMIN the kernel gives 64 bytes of configuration space, and ACS is an extended capability.
std::string digest_acs(std::string_view config) {
  if (config.size() < PCI_CFG_SPACE_SIZE) return "unknown";
  const auto word = [&](std::size_t at) {
    return static_cast<unsigned char>(config[at]) | static_cast<unsigned char>(config[at + 1]) << 8;
  };
  for (std::size_t at = PCI_CFG_SPACE_SIZE, steps = 0; at && at + 8 <= config.size() && steps < 1024; ++steps) {
    if (word(at) == PCI_EXT_CAP_ID_ACS)
      return word(at + PCI_ACS_CTRL) & (PCI_ACS_RR | PCI_ACS_CR) ? "redirect" : "direct";
    at = word(at + 2) >> 4 & 0xffc;
  }
  return "direct";
}

bool is_pci_address(std::string_view name) {
  return name.size() >= 12 && name[name.size() - 2] == '.' && name[name.size() - 5] == ':' &&
         name[name.size() - 8] == ':';
}

int small(std::uint64_t value) { return value < 1U << 30 ? static_cast<int>(value) : 0; }

// The "name value" lines of a KFD file.
struct Properties {
  std::map<std::string, std::uint64_t, std::less<>> values;
  bool has(std::string_view name) const { return values.contains(name); }
  std::uint64_t operator[](std::string_view name) const { return has(name) ? values.find(name)->second : 0; }
};

class Reader {
 public:
  explicit Reader(Tree& tree) : tree_(tree) {}

  System read() && {
    read_host();
    read_bus();
    read_kfd();
    read_queues();
    read_nvidia();
    return std::move(system_);
  }

 private:
  void complain(const std::string& path, const std::string& problem) { system_.bad_files.push_back({path, problem}); }

  // Absence is normal. So are the errors with which drivers say that an attribute does not apply to a device.
  File ask(std::string_view question, const std::string& path, Tree::Digest digest = nullptr) {
    File file = tree_.ask(question, path, digest);
    const int error = file.error;
    if (error && error != ENOENT && error != EPERM && error != EINVAL && error != EOPNOTSUPP && error != ENODEV &&
        error != EBUSY && error != ENODATA && error != ENXIO)
      complain(path, error == EFBIG       ? "is far larger than the kernel makes it"
                     : error == ETIMEDOUT ? "did not answer within the time limit"
                     : error == ESPIPE    ? "is not a regular file"
                                          : "cannot be read: " + error_text(error));
    return file;
  }

  std::string text(const std::string& path, Tree::Digest digest = nullptr) {
    return std::string(trim(ask("read", path, digest).text));
  }

  std::uint64_t number(const std::string& path, int base = 10) {
    const File file = ask("read", path);
    const auto value = to_number(file.text, base);
    if (!file.error && !value) complain(path, "does not hold a number");
    return value.value_or(0);
  }

  Strings list(const std::string& path) { return split(ask("list", path).text, '\n'); }
  bool exists(const std::string& path) { return tree_.ask("exists", path, nullptr).error == 0; }

  std::vector<int> numbered(const std::string& path) {
    std::vector<int> numbers;
    for (const std::string& name : list(path))
      if (const auto value = to_number(name); value && cat(small(*value)) == name) numbers.push_back(small(*value));
    std::sort(numbers.begin(), numbers.end());
    return numbers;
  }

  DeviceFile device(std::string_view question, const std::string& path) {
    const File file = tree_.ask(question, path, nullptr);
    return {path, file.error, file.text};
  }

  Properties parse(const std::string& path, const File& file) {
    Properties properties;
    int line_number = 0, bad_line = 0;
    for (const std::string& line : split(file.text, '\n')) {
      ++line_number;
      const Strings parts = words(line);
      if (const auto value = parts.size() == 2 ? to_number(parts[1]) : std::nullopt) {
        properties.values[parts[0]] = *value;
      } else if (!parts.empty() && !bad_line) {
        bad_line = line_number;
      }
    }
    if (bad_line) complain(path, cat("is malformed: line ", bad_line, " is not a name and a 64-bit number"));
    return properties;
  }

  void read_host() {
    system_.kernel = text("/proc/sys/kernel/osrelease");
    system_.numa_balancing = text("/proc/sys/kernel/numa_balancing");
    system_.allowed_cpus = text("/proc/self/status", digest_allowed_cpus);
    system_.virtual_machine = !text("/proc/cpuinfo", digest_hypervisor).empty();
    const std::uint64_t kib = to_number(text("/proc/meminfo", digest_kibibytes)).value_or(0);
    system_.memory_bytes = kib < 1ULL << 50 ? static_cast<std::int64_t>(kib * 1024) : 0;
    system_.container = exists("/.dockerenv") || exists("/run/.containerenv");
    system_.dxg = exists("/dev/dxg");
  }

  PciHop read_hop(const std::string& directory, const std::string& address) {
    PciHop hop;
    hop.address = address;
    hop.directory = directory;
    hop.vendor = small(to_number(text(directory + "/vendor"), 16).value_or(0));
    const auto width = [&](const char* name) {
      const int lanes = small(number(directory + name));
      return lanes <= 32 ? lanes : 0;  // 255 stands for unknown
    };
    const auto speed = [&](const char* name) {
      const double rate = std::strtod(text(directory + name).c_str(), nullptr);  // "16.0 GT/s PCIe", or "Unknown"
      return rate > 0 && rate < 1000 ? static_cast<int>(rate * 1000) : 0;
    };
    hop.width = width("/current_link_width");
    hop.max_width = width("/max_link_width");
    hop.speed = speed("/current_link_speed");
    hop.max_speed = speed("/max_link_speed");
    return hop;
  }

  PciDevice read_device(const std::string& directory, const std::string& address, Vendor vendor) {
    PciDevice device;
    device.address = address;
    device.directory = directory;
    device.vendor = vendor;
    device.driver = file_name(ask("resolve", directory + "/driver").text);
    device.iommu = text(directory + "/iommu_group/type");
    device.local_cpus = text(directory + "/local_cpulist");
    device.hops.push_back(read_hop(directory, address));
    for (std::string above = directory_of(ask("resolve", directory).text); is_pci_address(file_name(above));
         above = directory_of(above)) {
      device.hops.push_back(read_hop(above, file_name(above)));
      const File config = tree_.ask("read", above + "/config", digest_acs);
      device.hops.back().acs = config.error ? "unknown" : config.text;
    }
    if (vendor == Vendor::amd) read_amdgpu_attributes(directory, device);
    return device;
  }

  void read_amdgpu_attributes(const std::string& directory, PciDevice& device) {
    if (device.partition_mode.empty())
      device.partition_mode = join(
          words(text(directory + "/current_compute_partition") + " " + text(directory + "/current_memory_partition")),
          "/");
    if (device.vram) return;
    device.vram = number(directory + "/mem_info_vram_total");
    device.visible_vram = number(directory + "/mem_info_vis_vram_total");
  }

  void read_bus() {
    for (const std::string& address : list("/sys/bus/pci/devices")) {
      const std::string directory = "/sys/bus/pci/devices/" + address;
      const std::uint64_t vendor = number(directory + "/vendor", 16);
      if (vendor != 0x1002 && vendor != 0x10de) continue;
      const int device_class = small(number(directory + "/class", 16));
      if (device_class >> 16 != 0x03 && device_class >> 16 != 0x12) continue;
      system_.pci.push_back(read_device(directory, address, vendor == 0x1002 ? Vendor::amd : Vendor::nvidia));
      system_.pci.back().device_class = device_class;
    }
  }

  PciDevice on_bus(const std::string& address) const {
    for (const PciDevice& device : system_.pci)
      if (device.address == address) return device;
    return {};
  }

  void read_kfd() {
    system_.amdgpu_state = text("/sys/module/amdgpu/initstate");
    system_.noretry = text("/sys/module/amdgpu/parameters/noretry");
    system_.kfd = device("open", "/dev/kfd");
    int runtime_node = 0;
    for (const int node : numbered(cat(kfd_root, "/topology/nodes"))) {
      const std::string directory = cat(kfd_root, "/topology/nodes/", node), path = directory + "/properties";
      const std::size_t complaints = system_.bad_files.size();
      const File file = ask("read", path);
      if (file.error == EPERM) {
        system_.confined.push_back(path);
        continue;
      }
      const Properties properties = parse(path, file);
      if (!properties.has("simd_count")) {
        if (system_.bad_files.size() == complaints)
          complain(path, file.error ? "cannot be read: " + error_text(file.error) : "has no simd_count");
        ++system_.unread_nodes;
      } else if (properties["simd_count"] == 0) {
        system_.cpu_nodes.push_back(node);
      } else {
        system_.gpus.push_back(read_kfd_gpu(directory, properties));
        system_.gpus.back().node = node;
        system_.gpus.back().runtime_node = runtime_node;
      }
      ++runtime_node;
    }
  }

  DriverGpu read_kfd_gpu(const std::string& directory, const Properties& properties) {
    DriverGpu gpu;
    gpu.name = text(directory + "/name");
    if (gpu.name == "ip discovery") gpu.name.clear();  // what the driver calls every recent chip
    gpu.arch = amd_arch(properties["gfx_target_version"], properties["device_id"]);
    if (properties["simd_per_cu"]) gpu.compute_units = small(properties["simd_count"] / properties["simd_per_cu"]);
    if (!gpu.compute_units) complain(directory + "/properties", "has no plausible simd_count and simd_per_cu");
    gpu.wave_width = small(properties["wave_front_size"]);
    gpu.queue_slots = small(properties["num_cp_queues"]);
    gpu.sram_ecc = (properties["capability"] & 0x04000000) != 0;
    if (properties["unique_id"]) gpu.uuid = "GPU-" + hex(properties["unique_id"], 16);
    gpu.pci = pci_address(properties["domain"], properties["location_id"]);
    gpu.bus = on_bus(gpu.pci);
    // A partition adds its index to the function number of its package.
    if (gpu.bus.address.empty()) gpu.bus = on_bus(pci_address(properties["domain"], properties["location_id"] & ~7ULL));
    if (const std::uint64_t minor = properties["drm_render_minor"]) {
      gpu.device = device("access", cat("/dev/dri/renderD", minor));
      const std::string attributes = cat("/sys/class/drm/renderD", minor, "/device");
      if (!gpu.bus.address.empty()) {
        read_amdgpu_attributes(attributes, gpu.bus);
      } else if (exists(attributes)) {
        gpu.bus = read_device(attributes, gpu.pci, Vendor::amd);
      }
    }
    if (!gpu.bus.address.empty()) gpu.condition = read_amd_condition(tree_, gpu.bus.directory);
    for (const int bank : numbered(directory + "/mem_banks")) {
      const std::string path = cat(directory, "/mem_banks/", bank, "/properties");
      const Properties memory = parse(path, ask("read", path));
      gpu.memory += memory["size_in_bytes"];
      gpu.private_vram |= memory["heap_type"] == 2;
    }
    for (const std::string_view kind : {"io_links", "p2p_links"})
      for (const int index : numbered(cat(directory, "/", kind))) {
        const std::string path = cat(directory, "/", kind, "/", index, "/properties");
        const Properties link = parse(path, ask("read", path));
        if (link.has("node_to"))
          gpu.links.push_back(
              {path, small(link["node_to"]), small(link["type"]), small(link["flags"]), kind == "io_links"});
      }
    gpu.all_links_listed = properties.has("p2p_links_count") &&
                           gpu.links.size() == properties["io_links_count"] + properties["p2p_links_count"];
    return gpu;
  }

  // Processes come and go while this reads, so nothing here is complained of.
  void read_queues() {
    const auto quietly = [&](std::string_view question, const std::string& path) {
      return std::string(trim(tree_.ask(question, path, nullptr).text));
    };
    std::map<std::string, int> compute_queues;
    for (const std::string& process : split(quietly("list", cat(kfd_root, "/proc")), '\n')) {
      const std::string queues = cat(kfd_root, "/proc/", process, "/queues");
      for (const std::string& queue : split(quietly("list", queues), '\n'))
        if (quietly("read", cat(queues, "/", queue, "/type")) == "0")
          ++compute_queues[quietly("read", cat(queues, "/", queue, "/gpuid"))];
    }
    for (DriverGpu& gpu : system_.gpus)
      if (const std::string id = text(cat(kfd_root, "/topology/nodes/", gpu.node, "/gpu_id")); !id.empty())
        gpu.queues = compute_queues[id];
  }

  void read_nvidia() {
    system_.nvidia_version = text("/proc/driver/nvidia/version", digest_nvidia_version);
    system_.nvidia_control = device("access", "/dev/nvidiactl");
    system_.nvidia_uvm = device("access", "/dev/nvidia-uvm");
    for (const std::string& address : list("/proc/driver/nvidia/gpus")) {
      const std::string path = cat("/proc/driver/nvidia/gpus/", address, "/information");
      const File file = ask("read", path);
      if (entry(file.text, "GPU Excluded") == "Yes") continue;
      DriverGpu gpu;
      gpu.vendor = Vendor::nvidia;
      gpu.name = entry(file.text, "Model");
      gpu.uuid = entry(file.text, "GPU UUID");
      if (contains(gpu.uuid, "?")) gpu.uuid.clear();  // not known until the GPU is first used
      gpu.pci = lower(address);
      gpu.wave_width = 32;
      gpu.bus = on_bus(gpu.pci);
      if (!file.error && gpu.name.empty()) complain(path, "is malformed: it names no model");
      // Opening this node would start the GPU, which takes seconds.
      if (const auto minor = to_number(entry(file.text, "Device Minor")))
        gpu.device = device("access", cat("/dev/nvidia", *minor));
      system_.gpus.push_back(gpu);
    }
  }

  Tree& tree_;
  System system_;
};

class RecordedTree : public Tree {
 public:
  explicit RecordedTree(const Facts& facts) : facts_(facts) {}
  File ask(std::string_view question, const std::string& path, Digest) override {
    const auto found = facts_.files.find(cat(question, " ", path));
    return found == facts_.files.end() ? File{"", ENOENT} : found->second;
  }

 private:
  const Facts& facts_;
};

}  // namespace

System read_system(Tree& tree) { return Reader(tree).read(); }

System read_system(const Facts& facts) {
  RecordedTree tree(facts);
  return read_system(tree);
}

}  // namespace ferry::doctor
