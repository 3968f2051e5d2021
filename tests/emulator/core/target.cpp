// The one file of the emulator that is compiled for each test program. A context on the host is one on its GPU.
#include "offload/gpu.hpp"
#include "offload/host.hpp"
#include "tests/emulator/core/emulator.hpp"
#include "tests/emulator/core/surprises.hpp"

#if defined(__HIP__) || defined(__CUDACC__)
#include "offload/arch/tile.hpp"
#endif

namespace ferry {

#if defined(__NVPTX__)
const emulator::Target emulator::kTarget{"wave32", 32, 48 << 10, 32};
#elif defined(__AMDGPU__) && !defined(__GFX9__)
const emulator::Target emulator::kTarget{"rdna", 32, 48 << 10, 32};
#elif defined(__AMDGPU__)
const emulator::Target emulator::kTarget{"wave64", 64, 48 << 10, 64};
#elif defined(FERRY_TARGET)
const emulator::Target emulator::kTarget{FERRY_QUOTE(FERRY_TARGET), tile::kWaveWidth, ferry::kTarget.shared_bytes};
KernelTable FERRY_JOIN(kernels_for_, FERRY_TARGET)();
#endif

namespace {

class Emulated final : public HostBackend {
 public:
  DeviceInfo info() const override {
    return {"emulator", emulator::kTarget.architecture, "", emulator::compute_units(),
            emulator::kTarget.portable_width};
  }
  bool fast_f64() const override { return info().architecture == "wave32"; }
  bool is_integrated() const override { return emulator::surprises.integrated; }
  bool untried() const override { return emulator::surprises.untried; }
};

}  // namespace

std::unique_ptr<Backend> open_backend(Device device, std::optional<void*> stream) {
  if (device.is_gpu() || stream) return open_openmp_device(device, stream, {});
  auto backend = std::make_unique<Emulated>();
#ifdef FERRY_TARGET
  backend->kernels = FERRY_JOIN(kernels_for_, FERRY_TARGET)();
#endif
  return backend;
}

}  // namespace ferry
