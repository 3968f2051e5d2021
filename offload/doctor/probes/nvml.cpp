// The state of NVIDIA's GPUs, from the library behind nvidia-smi. The constants and layouts are those of nvml.h.
#include "offload/doctor/probes/probes.hpp"
#include "offload/doctor/targets.hpp"
#include "offload/shared_library.hpp"

namespace ferry::doctor {
namespace {

void emit_condition(const SharedLibrary& nvml, void* gpu) {
  constexpr int sm_clock = 1, uncorrected = 1, since_driver_load = 0;
  const auto get = [&]<class T>(T value, const char* function, auto... arguments) {
    nvml.call(function, gpu, arguments..., static_cast<void*>(&value));
    return value;
  };
  struct Pci {
    char short_name[16];
    unsigned domain, bus, device, ids[2];
    char name[32];
  };
  struct Memory {
    unsigned long long total, free, used;
  };
  struct Busy {
    unsigned gpu, memory;
  };
  const Pci pci = get(Pci{}, "nvmlDeviceGetPciInfo_v3");
  const Memory memory = get(Memory{}, "nvmlDeviceGetMemoryInfo");
  unsigned corrected_rows = 0, uncorrected_rows = 0, pending = 0, failed = 0;
  nvml.call("nvmlDeviceGetRemappedRows", gpu, &corrected_rows, &uncorrected_rows, &pending, &failed);
  emit("condition", {{"pci", pci_address(pci.domain, pci.bus << 8 | pci.device << 3)},
                     {"busy", get(Busy{}, "nvmlDeviceGetUtilizationRates").gpu},
                     {"clock", get(0U, "nvmlDeviceGetClockInfo", sm_clock)},
                     {"top_clock", get(0U, "nvmlDeviceGetMaxClockInfo", sm_clock)},
                     {"reasons", get(0ULL, "nvmlDeviceGetCurrentClocksThrottleReasons")},
                     {"power_limit", get(0U, "nvmlDeviceGetEnforcedPowerLimit")},
                     {"default_power_limit", get(0U, "nvmlDeviceGetPowerManagementDefaultLimit")},
                     {"memory", memory.total},
                     {"used", memory.used},
                     {"uncorrected", get(0ULL, "nvmlDeviceGetTotalEccErrors", uncorrected, since_driver_load)},
                     {"repair_pending", pending | get(0U, "nvmlDeviceGetRetiredPagesPendingStatus")},
                     {"repair_failed", failed}});
}

}  // namespace

void probe_nvml() {
  constexpr int gpu_is_lost = 15, reset_required = 16;
  emit("step", {{"call", "nvmlInit_v2"}});
  const SharedLibrary nvml{"libnvidia-ml.so.1"};
  unsigned count = 0;
  if (nvml.call("nvmlInit_v2") != 0 || nvml.call("nvmlDeviceGetCount_v2", &count) != 0) return;
  for (unsigned index = 0; index < std::min(count, 256U); ++index) {
    void* gpu = nullptr;
    const int status = nvml.call("nvmlDeviceGetHandleByIndex_v2", index, &gpu);
    if (status == 0) emit_condition(nvml, gpu);
    if (status == gpu_is_lost || status == reset_required) emit("down", {{"index", index}});
  }
}

}  // namespace ferry::doctor
