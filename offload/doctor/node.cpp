#include "offload/doctor/node.hpp"

#include <algorithm>
#include <cerrno>

namespace ferry::doctor {
namespace {

std::vector<Image> images_of(const Node& node, std::string_view probe) {
  std::vector<Image> images;
  for (const Record* record : node.records(probe, "image"))
    images.push_back({record->text("path"), record->text("model"), record->text("arch"), record->text("format"),
                      static_cast<int>(record->number("version")), static_cast<int>(record->number("generic_kernels")),
                      record->number("fp_atomics") != 0});
  return images;
}

void find_libraries(Node& node) {
  Strings paths;
  for (const std::string_view source : {"binary", "paths"})
    for (const Record* record : node.records(source, "library")) {
      const std::string& name = record->text("name");
      const std::string kind = name.starts_with("libhsa-runtime64.so") ? "hsa"
                               : name.starts_with("libcuda.so")        ? "cuda"
                               : name.starts_with("libamdhip64.so")    ? "hip"
                               : name.starts_with("libomptarget.so")   ? "openmp"
                                                                       : "";
      // ROCr and libcuda are opened under two names, which may be two files. Of the others one is enough.
      const bool redundant = (kind == "hip" || kind == "openmp") && node.library(kind);
      if (kind.empty() || redundant || is_among(paths, record->text("path"))) continue;
      paths.push_back(record->text("path"));
      const std::string key = cat(source, " ", name);
      node.libraries.push_back({kind, key, record, node.facts.probe(key), source == "binary"});
    }
}

std::vector<int> of_vendor(const Node& node, Vendor vendor) {
  std::vector<int> found;
  for (std::size_t i = 0; i < node.gpus.size(); ++i)
    if (node.gpus[i].vendor == vendor) found.push_back(static_cast<int>(i));
  return found;
}

// Pairs a runtime's devices with GPUs: by UUID or address, and failing both by order. Gives -1 for a stranger.
std::vector<int> match(const Node& node, const std::vector<const Record*>& devices, std::vector<int> candidates) {
  std::vector<int> matched(devices.size(), -1);
  for (const bool by_identity : {true, false})
    for (std::size_t i = 0; i < devices.size(); ++i) {
      const auto found = std::find_if(candidates.begin(), candidates.end(), [&](int index) {
        const Gpu& gpu = node.gpus[index];
        return !by_identity || gpu.pci == devices[i]->text("pci") ||
               (!gpu.uuid.empty() && gpu.uuid == devices[i]->text("uuid"));
      });
      if (matched[i] >= 0 || found == candidates.end()) continue;
      matched[i] = *found;
      candidates.erase(found);
    }
  return matched;
}

std::vector<const Record*> devices_of(const Node& node, Vendor vendor) {
  const Library* runtime = node.runtime(vendor);
  return runtime ? node.records(runtime->key, "device") : std::vector<const Record*>{};
}

void learn_from_runtime(Gpu& gpu, const Record& device) {
  if (gpu.arch.empty()) gpu.arch = processor(device.text("isa"));
  if (!gpu.compute_units) gpu.compute_units = static_cast<int>(device.number("compute_units"));
  if (!gpu.memory) gpu.memory = device.number("memory");
  if (gpu.uuid.empty()) gpu.uuid = device.text("uuid");
  if (!device.text("model").empty()) gpu.name = device.text("model");
}

// What the runtime shows when no mask is in the way. On WSL and in some sandboxes this is the only list there is.
std::vector<const Record*> unmasked_devices(Node& node, Vendor vendor) {
  auto devices = node.records(vendor == Vendor::amd ? "unmasked hsa" : "unmasked cuda", "device");
  if (devices.empty()) devices = devices_of(node, vendor);
  const bool has_device_files = node.system.dxg || (vendor == Vendor::nvidia && !node.system.nvidia_control.error);
  if (has_device_files && of_vendor(node, vendor).empty())
    for (const Record* device : devices) {
      Gpu& gpu = node.gpus.emplace_back();
      gpu.vendor = vendor;
      gpu.pci = device->text("pci");
      for (const PciDevice& on_bus : node.system.pci)
        if (on_bus.address == gpu.pci) gpu.bus = on_bus;
    }
  return devices;
}

// The GPUs that a runtime numbers, in its order. It skips those whose device file is absent or withheld. If that
// would be all of them they are all kept, so that the faults of the layers above still show.
std::vector<int> offered_gpus(Node& node, Vendor vendor) {
  const std::vector<const Record*> devices = unmasked_devices(node, vendor);
  std::vector<int> offered = of_vendor(node, vendor), ordered;
  const auto skipped = [&](int gpu) {
    return node.gpus[gpu].device.error == ENOENT || node.gpus[gpu].device.error == EPERM;
  };
  const std::vector<int> matched = match(node, devices, offered);
  for (std::size_t i = 0; i < matched.size(); ++i)
    if (matched[i] >= 0) {
      learn_from_runtime(node.gpus[matched[i]], *devices[i]);
      ordered.push_back(matched[i]);
      // NVIDIA's device files are made on first use, which may have been the doctor's own.
      if (vendor == Vendor::nvidia) node.gpus[matched[i]].device.error = 0;
    }
  if (!std::all_of(offered.begin(), offered.end(), skipped)) {
    int gaps = 0;
    for (const int gpu : offered) node.gpus[gpu].runtime_node -= gaps += skipped(gpu);
    std::erase_if(offered, skipped);
  }
  return vendor == Vendor::nvidia && ordered.size() == offered.size() ? ordered
                                                                      : offered;  // CUDA puts the fastest first
}

void apply_masks(Node& node) {
  const std::vector<int> amd = offered_gpus(node, Vendor::amd), nvidia = offered_gpus(node, Vendor::nvidia);
  Strings uuids;
  for (const Gpu& gpu : node.gpus) uuids.push_back(gpu.uuid.empty() && gpu.node >= 0 ? "none" : gpu.uuid);
  const auto apply = [&](const char* variable, const std::vector<int>& offered) {
    return apply_mask(variable, node.facts.variable(variable), offered, uuids);
  };
  node.rocr = apply("ROCR_VISIBLE_DEVICES", amd);
  node.hip = apply(node.facts.variable("HIP_VISIBLE_DEVICES") ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES",
                   node.rocr.chosen);
  node.cuda = apply("CUDA_VISIBLE_DEVICES", nvidia);
}

void follow_into_runtime(Node& node, Vendor vendor) {
  // The runtime has the last word on what is visible; the mask tells what it should have shown.
  const Mask& mask = vendor == Vendor::amd ? node.rocr : node.cuda;
  std::vector<int> candidates = mask.chosen;
  for (const int gpu : mask.offered)
    if (std::find(candidates.begin(), candidates.end(), gpu) == candidates.end()) candidates.push_back(gpu);
  const std::vector<const Record*> devices = devices_of(node, vendor);
  const std::vector<int> matched = match(node, devices, candidates);
  const auto show = [&](int gpu) {
    if (!node.gpus[gpu].visible) node.visible.push_back(gpu);
    node.gpus[gpu].visible = true;
  };
  for (std::size_t i = 0; i < matched.size(); ++i)
    if (matched[i] >= 0) {
      Gpu& gpu = node.gpus[matched[i]];
      gpu.in_runtime = devices[i];
      learn_from_runtime(gpu, *devices[i]);
      show(matched[i]);
    }
  // A process sees one MIG instance, whatever else the node has.
  if (devices.empty() || !contains(devices[0]->text("model"), "MIG"))
    for (const int gpu : mask.chosen) show(gpu);
}

void settle_isa(const Node& node, Gpu& gpu) {
  gpu.isa = gpu.arch;
  if (gpu.vendor == Vendor::amd) {
    for (const std::string& name :
         {std::string("HSA_OVERRIDE_GFX_VERSION"), cat("HSA_OVERRIDE_GFX_VERSION_", gpu.runtime_node)})
      if (const std::string* value = node.facts.variable(name)) {
        gpu.override_variable = name;
        gpu.isa = override_target(*value).empty() ? gpu.arch : override_target(*value);
      }
    const std::string* request = node.facts.variable("HSA_XNACK");
    const bool xnack = request && (*request == "0" || *request == "1") ? *request == "1" : node.system.noretry == "0";
    if (gpu.isa.starts_with("gfx9")) gpu.isa += gpu.sram_ecc ? ":sramecc+" : ":sramecc-";
    if (supports_xnack(gpu.isa)) gpu.isa += xnack ? ":xnack+" : ":xnack-";
  }
  if (gpu.in_runtime && !gpu.in_runtime->text("isa").empty()) gpu.isa = gpu.in_runtime->text("isa");
}

void settle_lower_layers(const Node& node, Gpu& gpu) {
  const System& system = node.system;
  if (!gpu.bus.address.empty()) gpu.layers[pci_layer] = State::ok;
  int error = gpu.device.error;
  if (!error && !system.dxg && gpu.vendor == Vendor::amd) error = system.kfd.error;
  if (!error && !system.dxg && gpu.vendor == Vendor::nvidia && devices_of(node, gpu.vendor).empty())
    error = system.nvidia_control.error;
  gpu.layers[driver_layer] = !error ? State::ok : error == EPERM ? State::hidden : State::lost;
  const Library* runtime = node.runtime(gpu.vendor);
  const bool unasked = runtime ? runtime->probe && runtime->probe->broke() : node.cut_short("paths");
  gpu.layers[runtime_layer] = gpu.in_runtime ? State::ok
                              : gpu.visible  ? (unasked ? State::unchecked : State::lost)
                              : error        ? State::unchecked
                                             : State::hidden;
}

struct OpenMpDevice {
  std::string kind;
  Capabilities capabilities;
};

// The table may have taken several runs, each resuming after the cell that ended the one before.
std::vector<OpenMpDevice> read_table(const Node& node) {
  std::vector<OpenMpDevice> devices;
  for (int run = 0; const Probe* probe = node.facts.probe(cat("kernels ", run)); ++run)
    for (const Record& record : probe->records) {
      if (record.kind == "devices" && devices.empty())
        devices.resize(std::min<std::int64_t>(record.number("count"), 1024));
      const auto device = static_cast<std::size_t>(record.number("device", -1));
      const auto check = static_cast<std::size_t>(record.number("check"));
      if (device >= devices.size() || check >= check_names.size()) continue;
      Cell& cell = devices[device].capabilities[check];
      if (record.kind == "kind") devices[device].kind = record.text("name");
      if (record.kind == "start" && !probe->broke())
        cell = {probe->end == Probe::End::timeout ? "hang" : "crash", probe};
      if (record.kind == "result") cell = {record.text("outcome")};
    }
  return devices;
}

void follow_into_openmp(Node& node) {
  // libomptarget numbers the devices that fit its first image, then those that fit its second, and so on.
  std::vector<int> expected;
  for (const Image& image : node.helper_images)
    for (const int gpu : node.visible)
      if (fit(image, node.gpus[gpu].isa) == Fit::yes &&
          std::find(expected.begin(), expected.end(), gpu) == expected.end())
        expected.push_back(gpu);
  for (const int gpu : node.visible)
    if (std::find(expected.begin(), expected.end(), gpu) == expected.end())
      node.gpus[gpu].capabilities.fill({"not built"});

  const std::vector<OpenMpDevice> devices = read_table(node);
  for (std::size_t i = 0; i < devices.size(); ++i) {
    const OpenMpDevice& device = devices[i];
    const auto found = std::find_if(expected.begin(), expected.end(), [&](int gpu) {
      return device.kind.empty() || device.kind == (node.gpus[gpu].vendor == Vendor::amd ? "amd" : "nvidia");
    });
    if (found == expected.end()) {
      if (device.kind == "cpu") node.stand_ins.push_back({static_cast<int>(i), device.capabilities});
      continue;
    }
    Gpu& gpu = node.gpus[*found];
    expected.erase(found);
    gpu.capabilities = device.capabilities;
    gpu.layers[runtime_layer] = gpu.layers[openmp_layer] = State::ok;  // libomptarget may have found its own runtime
    if (const std::string& first = gpu.capabilities[0].outcome; !first.empty())
      gpu.layers[kernel_layer] = first == "pass" ? State::ok : State::lost;
  }
  if (const Probe* first = node.facts.probe("kernels 0"); first && !first->broke())
    for (const int gpu : expected)
      if (node.gpus[gpu].in_runtime) node.gpus[gpu].layers[openmp_layer] = State::lost;
}

}  // namespace

bool Gpu::works() const {
  return std::none_of(layers.begin(), layers.end(),
                      [](State state) { return state == State::hidden || state == State::lost; });
}

bool Library::started() const {
  return probe && probe->finished() && !probe->last("unloadable") && !probe->last("missing") && !probe->last("failed");
}

Node::Node(const Facts& facts) : facts(facts), system(read_system(facts)) {
  for (const DriverGpu& listed : system.gpus) static_cast<DriverGpu&>(gpus.emplace_back()) = listed;
  images = images_of(*this, "binary");
  helper_images = images_of(*this, "helper");
  find_libraries(*this);
  apply_masks(*this);
  follow_into_runtime(*this, Vendor::amd);
  follow_into_runtime(*this, Vendor::nvidia);
  for (Gpu& gpu : gpus) {
    settle_isa(*this, gpu);
    settle_lower_layers(*this, gpu);
    for (const Record* record : records("nvml", "condition"))
      if (gpu.vendor == Vendor::nvidia && record->text("pci") == gpu.pci) gpu.condition = nvidia_condition(*record);
  }
  follow_into_openmp(*this);
}

const Library* Node::library(std::string_view kind) const {
  for (const Library& library : libraries)
    if (library.kind == kind) return &library;
  return nullptr;
}

std::vector<const Record*> Node::records(std::string_view probe, std::string_view kind) const {
  const Probe* found = facts.probe(probe);
  return found ? found->all(kind) : std::vector<const Record*>{};
}

bool Node::has(Vendor vendor) const {
  return !of_vendor(*this, vendor).empty() ||
         std::any_of(system.pci.begin(), system.pci.end(),
                     [&](const PciDevice& device) { return device.vendor == vendor; });
}

bool Node::any_gpu_works() const {
  return std::any_of(gpus.begin(), gpus.end(), [](const Gpu& gpu) { return gpu.works(); });
}

bool Node::cut_short(std::string_view scan) const { return facts.probe(scan) && !facts.probe(scan)->finished(); }

std::string Node::host() const {
  const auto names = records("paths", "host");
  return names.empty() ? "" : names[0]->text("text");
}

std::optional<std::uint64_t> Node::rank() const {
  for (const char* name : rank_variables)
    if (const std::string* value = facts.variable(name); value && to_number(*value)) return to_number(*value);
  return std::nullopt;
}

std::string override_target(std::string_view value) {
  const Strings parts = split(value, '.');
  if (parts.size() != 3 || value.ends_with(' ')) return "";
  const auto major = to_number(parts[0]), minor = to_number(parts[1]), stepping = to_number(parts[2]);
  if (!major || !minor || !stepping || *major > 63 || *minor > 255 || *stepping > 255) return "";
  return cat("gfx", *major, hex(*minor, 1), hex(*stepping, 1));
}

}  // namespace ferry::doctor
