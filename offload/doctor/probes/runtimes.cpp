// Calls into ROCr, the CUDA driver and HIP through dlsym. The constants are those of hsa.h, hsa_ext_amd.h and cuda.h.
#include <link.h>

#include <algorithm>
#include <array>

#include "offload/doctor/probes/probes.hpp"
#include "offload/doctor/targets.hpp"
#include "offload/shared_library.hpp"

namespace ferry::doctor {
namespace {

constexpr int max_devices = 256, max_peers = 16;

class Runtime : public SharedLibrary {
 public:
  explicit Runtime(const std::string& path) : SharedLibrary{path.c_str()} {}
  bool has(const char* name) const { return find<void()>(name) != nullptr; }

  /// A call that the rest depends on. It is announced first, so that a crash or hang can be placed.
  template <class... Arguments>
  bool step(const char* name, Arguments... arguments) const {
    if (!has(name)) {
      emit("missing", {{"symbol", name}});
      return false;
    }
    emit("step", {{"call", name}});
    const int status = call(name, arguments...);
    if (status != 0) emit("failed", {{"call", name}, {"status", status}, {"text", explain(status)}});
    return status == 0;
  }

 private:
  std::string explain(int status) const {
    const char* text = nullptr;
    if (call("hsa_status_string", status, &text) != 0) call("cuGetErrorString", status, &text);
    return text ? text : "";
  }
};

// Room for any name these runtimes write, with a terminator that they cannot reach.
using Name = std::array<char, 1024>;

// The callback of HSA's iterators.
using Handles = std::vector<std::uint64_t>;
int collect(std::uint64_t handle, void* handles) {
  auto& found = *static_cast<Handles*>(handles);
  if (found.size() < max_devices) found.push_back(handle);
  return 0;
}

void list_hsa_agent(const Runtime& hsa, std::uint64_t agent) {
  enum {
    name = 0,
    device_type = 17,
    isa = 19,
    compute_units = 0xa002,
    bdf = 0xa006,
    product = 0xa009,
    domain = 0xa00f
  };
  const auto number = [&](int attribute) {
    std::uint32_t value = 0;
    hsa.call("hsa_agent_get_info", agent, attribute, static_cast<void*>(&value));
    return value;
  };
  if (number(device_type) != 1) return;
  Name target{}, model{};
  std::uint64_t isa_handle = 0;
  if (hsa.call("hsa_agent_get_info", agent, int{isa}, static_cast<void*>(&isa_handle)) != 0 ||
      hsa.call("hsa_isa_get_info_alt", isa_handle, 1, static_cast<void*>(target.data())) != 0)
    hsa.call("hsa_agent_get_info", agent, int{name}, static_cast<void*>(target.data()));
  hsa.call("hsa_agent_get_info", agent, int{product}, static_cast<void*>(model.data()));
  Name last{};
  Handles isas;
  if (hsa.call("hsa_agent_iterate_isas", agent, collect, static_cast<void*>(&isas)) == 0 && !isas.empty())
    hsa.call("hsa_isa_get_info_alt", isas.back(), 1, static_cast<void*>(last.data()));
  const std::string_view full = target.data();  // "amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-"
  emit("device", {{"isa", full.substr(std::min(full.find("gfx"), full.size()))},
                  {"model", model.data()},
                  {"pci", pci_address(number(domain), number(bdf))},
                  {"compute_units", number(compute_units)},
                  {"generic_isa", int{contains(last.data(), "-generic")}}});
}

void probe_hsa(const Runtime& hsa) {
  if (!hsa.step("hsa_init")) return;
  // LLVM's plugin gives up, silently, if any function that it wants is absent. These are the ones that came late.
  for (const char* symbol : {"hsa_amd_memory_async_copy", "hsa_amd_pointer_info", "hsa_amd_signal_create",
                             "hsa_amd_register_system_event_handler", "hsa_amd_vmem_map"})
    if (!hsa.has(symbol)) emit("lacks", {{"symbol", symbol}});
  constexpr int xnack_enabled = 0x206;
  if (std::uint64_t xnack = 0; hsa.call("hsa_system_get_info", xnack_enabled, static_cast<void*>(&xnack)) == 0)
    emit("xnack", {{"on", xnack & 1}});

  Handles agents;
  if (!hsa.step("hsa_iterate_agents", collect, static_cast<void*>(&agents))) return;
  for (const std::uint64_t agent : agents) list_hsa_agent(hsa, agent);
}

void list_peers(const Runtime& runtime, const char* function, int devices) {
  for (int from = 0; from < std::min(devices, max_peers); ++from)
    for (int to = 0; to < std::min(devices, max_peers); ++to)
      if (int can = 0; from != to && runtime.call(function, &can, from, to) == 0 && !can)
        emit("no_peer", {{"from", from}, {"to", to}});
}

void list_cuda_device(const Runtime& cuda, int device) {
  enum { processors = 16, compute_mode = 20, bus = 33, slot = 34, domain = 50, major = 75, minor = 76, pageable = 88 };
  const auto number = [&](int attribute) {
    int value = 0;
    cuda.call("cuDeviceGetAttribute", &value, attribute, device);
    return static_cast<std::uint32_t>(value);
  };
  Name model{};
  cuda.call("cuDeviceGetName", model.data(), int{model.size() - 1}, device);
  std::size_t memory = 0;
  cuda.call("cuDeviceTotalMem_v2", &memory, device);
  std::string uuid;
  if (std::array<unsigned char, 16> bytes{}; cuda.call("cuDeviceGetUuid", bytes.data(), device) == 0)
    for (std::size_t i = 0; i < bytes.size(); ++i)
      uuid += cat(i == 0 ? "GPU-" : i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "", hex(bytes[i], 2));
  emit("device", {{"isa", number(major) ? cat("sm_", number(major), number(minor)) : ""},
                  {"model", model.data()},
                  {"pci", pci_address(number(domain), number(bus) << 8 | number(slot) << 3)},
                  {"uuid", uuid},
                  {"compute_units", number(processors)},
                  {"memory", memory},
                  {"compute_mode", number(compute_mode)},
                  {"pageable", number(pageable)}});
}

void probe_cuda(const Runtime& cuda) {
  if (int version = 0; cuda.call("cuDriverGetVersion", &version) == 0) emit("version", {{"number", version}});
  int count = 0;
  if (!cuda.step("cuInit", 0U) || !cuda.step("cuDeviceGetCount", &count)) return;
  for (int index = 0, device = 0; index < std::min(count, max_devices); ++index) {
    if (!cuda.step("cuDeviceGet", &device, index)) return;
    list_cuda_device(cuda, device);
  }
  list_peers(cuda, "cuDeviceCanAccessPeer", count);
}

void probe_hip(const Runtime& hip) {
  int count = 0;
  if (!hip.step("hipGetDeviceCount", &count)) return;
  emit("count", {{"number", count}});
  list_peers(hip, "hipDeviceCanAccessPeer", count);
}

// From LLVM 19 the plugins are inside libomptarget, and before that beside it. Asking it would prove nothing, as it
// starts a plugin only for a registered image.
void probe_libomptarget(const std::string& path) {
  const std::string code = read_file(path, 1 << 28).text;
  if (!contains(code, "__tgt_register_lib")) return;
  if (path.ends_with(".so.19.1") && !contains(code, "ferry_keeps_first_isa")) emit("reads_last_isa");
  const std::size_t suffix = file_name(path).find(".so");
  for (const auto& [plugin, entry] : {std::pair{"amdgpu", "hsa_init"}, {"cuda", "cuInit"}}) {
    const std::string beside = cat(directory_of(path), "/libomptarget.rtl.", plugin);
    const bool separate = !real_path(beside + ".so").empty() ||
                          (suffix != std::string::npos && !real_path(beside + file_name(path).substr(suffix)).empty());
    if (!separate && !contains(code, entry)) emit("no_plugin", {{"name", plugin}});
  }
}

void list_loaded_rocm_libraries() {
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void*) {
        const std::string name = file_name(library->dlpi_name);
        if (name.starts_with("libhsa") || name.starts_with("libamd")) emit_library(name, library->dlpi_name);
        return 0;
      },
      nullptr);
}

}  // namespace

void probe_runtime(const std::string& kind, const std::string& path) {
  emit("step", {{"call", "dlopen"}});
  const Runtime runtime(path);
  if (!runtime) {
    emit("unloadable", {{"text", dlerror()}});
    return;
  }
  if (kind == "hsa") probe_hsa(runtime);
  if (kind == "cuda") probe_cuda(runtime);
  if (kind == "hip") probe_hip(runtime);
  if (kind == "openmp") probe_libomptarget(path);
  list_loaded_rocm_libraries();
}

}  // namespace ferry::doctor
