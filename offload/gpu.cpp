#include "offload/gpu.hpp"

#include <strings.h>

#include <cstdlib>
#include <optional>

#include "offload/build_config.hpp"
#include "offload/driver/driver.hpp"
#include "offload/host.hpp"
#include "offload/launch.hpp"
#include "offload/omp/probe.hpp"
#include "offload/text.hpp"

namespace ferry {
namespace {

std::optional<int> capability(std::string_view architecture) {
  return architecture.starts_with("sm_") ? parse_number(architecture.substr(3)) : std::nullopt;
}

std::string wrong_architecture(const DeviceInfo& gpu) {
  return fmt::format("the {} is {}, but this library was built for {} (add {} to FERRY_GPU_ARCHS{})", gpu.name,
                     gpu.architecture, FERRY_GPU_ARCHS, gpu.architecture,
                     capability(gpu.architecture) >= 100 ? ", and build with LLVM 21 or later" : "");
}

// libomptarget numbers only the GPUs that it has code for, and gives no reason for the rest.
std::string why_absent(int devices) {
  std::string reasons;
  const auto add = [&](const std::string& reason) {
    if (reasons.find(reason) == std::string::npos) reasons += (reasons.empty() ? "" : "; ") + reason;
  };
  if (devices > 0) add(fmt::format("OpenMP shows {} device{}, numbered from 0", devices, devices > 1 ? "s" : ""));
  const Survey surveys[] = {survey_nvidia(), survey_amd()};
  const bool none = surveys[0].gpus.empty() && surveys[1].gpus.empty();
  for (const Survey& survey : surveys) {
    if (none && devices == 0) add(survey.problem);
    for (const DeviceInfo& gpu : survey.gpus) {
      if (!runs_on(FERRY_GPU_ARCHS, gpu.architecture)) {
        add(wrong_architecture(gpu));
      } else if (devices == 0) {
        add(fmt::format("the driver shows the {}, but the OpenMP offload runtime does not", gpu.name));
        add(survey.pitfall);
      }
    }
  }
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"})
    if (const char* value = std::getenv(name)) add(fmt::format("{} is \"{}\"", name, value));
  return reasons;
}

// The stand-in runs on the host's processors and in its memory.
class Standin final : public OpenMpDevice {
 public:
  using OpenMpDevice::OpenMpDevice;
  DeviceInfo info() const override {
    DeviceInfo info = HostBackend{}.info();
    info.name = "stand-in device (no GPU)";
    return info;
  }
  Index free_memory() override { return HostBackend{}.free_memory(); }
};

// OpenMP's numbers need not be the driver's, so the driver is asked who holds an allocation.
std::unique_ptr<Backend> identify(const TargetRuntime& runtime, int number) {
  if (FERRY_STANDIN) return std::make_unique<Standin>(number);
  const NvidiaContextKeeper keeper;
  const auto release = [&](void* address) { runtime.release(address, number); };
  const std::unique_ptr<void, decltype(release)> allocation{runtime.allocate(1, number), release};
  if (!allocation) fail("GPU {} is not available: it has no free memory", number);
  auto driver = open_nvidia(number, allocation.get());
  if (!driver) driver = open_amd(number, allocation.get());
  if (!driver) fail("GPU {0} is not available: OpenMP device {0} is neither an AMD nor an NVIDIA GPU", number);
  if (const DeviceInfo gpu = driver->info(); !runs_on(FERRY_GPU_ARCHS, gpu.architecture))
    fail("GPU {} is not available: {}", number, wrong_architecture(gpu));
  return driver;
}

void choose_kernels(Backend& gpu, const std::vector<KernelTable>& tables) {
  const std::string architecture = gpu.info().architecture;
  const char* variable = std::getenv("FERRY_TUNED_TARGET");
  const std::string_view asked = variable && !tables.empty() ? variable : "";
  std::string built;
  for (const KernelTable& table : tables) {
    if (table.target.name == (asked.empty() ? architecture : asked)) gpu.kernels = table;
    built.append(built.empty() ? "" : ",").append(table.target.name);
  }
  if (!asked.empty() && gpu.kernels.candidates.empty())
    fail("GPU: FERRY_TUNED_TARGET is \"{}\", but the tuned kernels were built for {}", asked, built);
  gpu.why_no_kernels = tables.empty() ? "ferry::omp has none: link ferry::hip"
                                      : fmt::format("they were built for {} and the GPU is {}", built, architecture);
}

}  // namespace

bool runs_on(std::string_view built, std::string_view architecture) {
  while (!built.empty()) {
    const std::string_view entry = built.substr(0, built.find(','));
    built.remove_prefix(std::min(built.size(), entry.size() + 1));
    if (entry == architecture) return true;
    // NVIDIA's machine code also runs on later chips of its generation.
    const auto code = capability(entry), chip = capability(architecture);
    if (code && chip && *code / 10 == *chip / 10 && *code <= *chip) return true;
  }
  return false;
}

std::unique_ptr<Backend> open_openmp_device(Device device, std::optional<void*> stream,
                                            const std::vector<KernelTable>& tables) {
  if (stream && (!device.is_gpu() || FERRY_STANDIN)) fail("Context: a stream needs a GPU");
  if (!device.is_gpu()) return std::make_unique<HostBackend>();
  const TargetRuntime runtime;
  const int number = device.number();
  if (!FERRY_OFFLOAD)
    fail("GPU {} is not available: this library was built for the host alone (set FERRY_GPU_ARCHS)", number);
  if (const char* policy = std::getenv("OMP_TARGET_OFFLOAD"); policy && strcasecmp(policy, "disabled") == 0)
    fail("GPU {} is not available: OMP_TARGET_OFFLOAD is \"{}\"", number, policy);
  if (const int devices = runtime.device_count(); number < 0 || number >= devices)
    fail("GPU {} is not available: {}", number, why_absent(devices));

  auto driver = identify(runtime, number);
  choose_kernels(*driver, tables);
  if (stream || !driver->kernels.candidates.empty()) driver->attach_runtime(stream);
  const BackendScope scope{*driver};
  const int width = probe_wave_width(runtime, number);
  if (width < 0)
    fail(
        "GPU {} is not available: its teams are held to {} threads, and Ferry's have {}; raise OMP_TEAMS_THREAD_LIMIT "
        "or unset it",
        number, -width, kTeamThreads);
  if (width != driver->info().wave_width)
    fail("GPU {} is not available: a test kernel {}", number,
         width == 0 ? "ran on the host instead" : "was built for another wave width");
  return driver;
}

}  // namespace ferry
