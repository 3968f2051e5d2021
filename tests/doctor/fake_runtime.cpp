// Stands in for ROCr, the CUDA driver, NVML and HIP, according to the name it is copied to.
//   FAKE_HSA, FAKE_CUDA  the devices, as "ISA@BUS ..." and "SM@BUS ..."
//   FAKE_FAULT           "WHERE=crash", "=hang", "=flood", "=exit" or "=NUMBER", where WHERE is a function, a device
//                        attribute, or the file name of the library for its constructor
// Built with LACKS_SYMBOLS it is an old ROCr, and with UNDEFINED_SYMBOL a library from another installation.
#include <dlfcn.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

int fault(const char* where, int otherwise = 0) {
  const char* setting = std::getenv("FAKE_FAULT");
  const std::size_t length = std::strlen(where);
  if (!setting || std::strncmp(setting, where, length) != 0 || setting[length] != '=') return otherwise;
  const char* what = setting + length + 1;
  if (std::strcmp(what, "crash") == 0) {
    std::signal(SIGSEGV, SIG_DFL);  // past a sanitizer's handler
    std::raise(SIGSEGV);
  }
  if (std::strcmp(what, "exit") == 0) _exit(0);
  while (std::strcmp(what, "hang") == 0) pause();
  while (std::strcmp(what, "flood") == 0) std::puts("still starting \xff\x1b[2J");
  return std::atoi(what);
}

__attribute__((constructor)) void on_load() {
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&on_load), &self)) fault(std::strrchr(self.dli_fname, '/') + 1);
}

struct Device {
  char name[64];
  int bus;
};
Device devices[128];
int count = 0;

void find_devices(const char* list_variable, const char* mask_variable) {
  Device all[128];
  int total = 0, used = 0;
  for (const char* list = std::getenv(list_variable);
       list && total < 128 && std::sscanf(list, " %63[^@]@%d%n", all[total].name, &all[total].bus, &used) == 2;
       list += used)
    ++total;
  const char* mask = std::getenv(mask_variable);
  for (count = 0; count < total; ++count) {
    int index = count;
    if (mask && (std::sscanf(mask, "%d%n", &index, &used) != 1 || index < 0 || index >= total)) break;
    if (mask) mask += used + (mask[used] == ',');
    devices[count] = all[index];
  }
}

int put(void* target, std::uint32_t value) {
  std::memcpy(target, &value, sizeof value);
  return 0;
}

int can_access_peer(int* can, int from) { return put(can, from != fault("no_peer_from", -1)); }

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int hsa_init() {
  find_devices("FAKE_HSA", "ROCR_VISIBLE_DEVICES");
  for (int i = 0; i < count; ++i) fault(devices[i].name);
  return fault("hsa_init");
}

// Agent 0 is the CPU.
int hsa_iterate_agents(int (*visit)(std::uint64_t, void*), void* data) {
  for (int agent = 0; agent <= count; ++agent) visit(agent, data);
  return fault("hsa_iterate_agents");
}

int hsa_agent_get_info(std::uint64_t agent, int attribute, void* value) {
  if (attribute == 17) return put(value, agent > 0);
  if (attribute == 19) return put(value, agent);
  if (attribute == 0xa002) return put(value, 40);
  if (attribute == 0xa006) return put(value, devices[agent - 1].bus << 8);
  return 0x1001;
}

int hsa_agent_iterate_isas(std::uint64_t agent, int (*visit)(std::uint64_t, void*), void* data) {
  visit(agent, data);
  return fault("generic_isa") ? visit(1000, data) : 0;
}

int hsa_isa_get_info_alt(std::uint64_t isa, int, void* value) {
  std::snprintf(static_cast<char*>(value), 128, "amdgcn-amd-amdhsa--%s",
                isa == 1000 ? "gfx9-4-generic" : devices[isa - 1].name);
  return 0;
}

int hsa_system_get_info(int, void* value) {
  *static_cast<bool*>(value) = count > 0 && std::strstr(devices[0].name, "xnack+");
  return 0;
}

void hsa_amd_memory_async_copy() {}
void hsa_amd_signal_create() {}
void hsa_amd_register_system_event_handler() {}
#ifndef LACKS_SYMBOLS
void hsa_amd_pointer_info() {}
void hsa_amd_vmem_map() {}
#endif
#ifdef UNDEFINED_SYMBOL
void hsa_amd_from_another_release();
void use_another_release() { hsa_amd_from_another_release(); }
#endif

int cuInit(unsigned) {
  find_devices("FAKE_CUDA", "CUDA_VISIBLE_DEVICES");
  return fault("cuInit", count ? 0 : 100);
}
int cuDriverGetVersion(int* version) { return put(version, fault("version", 12040)); }
int cuDeviceGetCount(int* number) { return put(number, count); }
int cuDeviceGet(int* device, int index) { return put(device, index); }
int cuDeviceCanAccessPeer(int* can, int from, int) { return can_access_peer(can, from); }

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  const int sm = std::atoi(devices[device].name);
  switch (attribute) {
    case 16:
      return put(value, 132);
    case 20:
      return put(value, fault("compute_mode"));
    case 33:
      return put(value, devices[device].bus);
    case 75:
      return put(value, sm / 10);
    case 76:
      return put(value, sm % 10);
    case 88:
      return put(value, fault("pageable", 1));
    default:
      return put(value, 0);
  }
}

// NVML obeys no mask. A handle is the device's address in the list.
int nvmlInit_v2() {
  find_devices("FAKE_CUDA", "FAKE_NO_MASK");
  return fault("nvmlInit_v2");
}
int nvmlDeviceGetCount_v2(unsigned* number) { return put(number, count); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device** device) {
  *device = &devices[index];
  return index == 1 ? fault("second_handle") : 0;
}
int nvmlDeviceGetPciInfo_v3(Device* device, char* info) { return put(info + 20, device->bus); }
int nvmlDeviceGetUtilizationRates(Device*, unsigned* rates) { return put(rates, fault("clock") ? 100 : 0); }
int nvmlDeviceGetClockInfo(Device*, int, unsigned* mhz) { return put(mhz, fault("clock", 345)); }
int nvmlDeviceGetMaxClockInfo(Device*, int, unsigned* mhz) { return put(mhz, 1980); }
int nvmlDeviceGetCurrentClocksThrottleReasons(Device*, void* reasons) { return put(reasons, fault("reasons", 1)); }
int nvmlDeviceGetEnforcedPowerLimit(Device*, unsigned* limit) { return put(limit, 1000 * fault("watts", 700)); }
int nvmlDeviceGetPowerManagementDefaultLimit(Device*, unsigned* limit) { return put(limit, 700'000); }
int nvmlDeviceGetTotalEccErrors(Device*, int kind, int, void* errors) {
  return put(errors, kind == 1 ? fault("ecc") : 9);
}
int nvmlDeviceGetRemappedRows(Device*, unsigned*, unsigned*, unsigned* pending, unsigned* failed) {
  return put(pending, fault("remap") == 1) | put(failed, fault("remap") == 2);
}
int nvmlDeviceGetMemoryInfo(Device*, std::uint64_t* bytes) {
  bytes[0] = std::uint64_t{80} << 30;
  bytes[2] = std::uint64_t(fault("used", 1)) << 30;
  return 0;
}

int hipGetDeviceCount(int* number) {
  find_devices("FAKE_HSA", "ROCR_VISIBLE_DEVICES");
  put(number, count);
  return fault("hipGetDeviceCount", count ? 0 : 100);
}
int hipDeviceCanAccessPeer(int* can, int from, int) { return can_access_peer(can, from); }
}
#pragma GCC visibility pop
