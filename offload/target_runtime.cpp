#include "offload/target_runtime.hpp"

#include <type_traits>

#include "offload/build_config.hpp"
#include "offload/driver/driver.hpp"
#include "offload/omp/registration.hpp"
#include "offload/text.hpp"

namespace ferry {

#if FERRY_OFFLOAD
TargetRuntime::TargetRuntime() {
  Dl_info where{};
  dladdr(register_images(), &where);
  const SharedLibrary library{{where.dli_fname}, RTLD_NOLOAD};
  const auto bind = [&]<class Signature>(Signature*& function, const char* name) {
    function = library.find<Signature>(name);
    if (!function) fail("GPU: the OpenMP offload runtime lacks {}", name);
  };
  bind(device_count, "omp_get_num_devices");
  bind(allocate, "omp_target_alloc");
  bind(release, "omp_target_free");
  bind(copy, "omp_target_memcpy");
  bind(mapped, "omp_get_mapped_ptr");
}
#else
TargetRuntime::TargetRuntime() = default;
#endif

}  // namespace ferry
