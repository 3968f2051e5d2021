// An MI300A with XNACK on, as far as libomptarget needs to open one. It runs no kernel. With FAKE_GENERIC_ISA set, it
// lists two ISAs, as ROCm does from 6.4.
#include <hsa/hsa_ext_amd.h>

#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <string_view>

namespace {

constexpr hsa_agent_t kCpu{1}, kGpu{2};
constexpr std::string_view kIsas[] = {"amdgcn-amd-amdhsa--gfx942:sramecc+:xnack+",
                                      "amdgcn-amd-amdhsa--gfx9-4-generic:sramecc+:xnack+"};

template <class T>
hsa_status_t answer(void* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
  return HSA_STATUS_SUCCESS;
}

template <class Handle>
hsa_status_t visit(std::initializer_list<Handle> handles, hsa_status_t (*callback)(Handle, void*), void* data) {
  for (const Handle handle : handles)
    if (const hsa_status_t status = callback(handle, data)) return status;
  return HSA_STATUS_SUCCESS;
}

}  // namespace

extern "C" {

// The build gives these the names of all other functions.
hsa_status_t fake_succeed() { return HSA_STATUS_SUCCESS; }
hsa_status_t fake_refuse() { return HSA_STATUS_ERROR; }

hsa_status_t hsa_iterate_agents(hsa_status_t (*callback)(hsa_agent_t, void*), void* data) {
  return visit({kCpu, kGpu}, callback, data);
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void* value) {
  switch (int(attribute)) {
    case HSA_AGENT_INFO_NAME:
      return answer(value, "gfx942");
    case HSA_AMD_AGENT_INFO_PRODUCT_NAME:
      return answer(value, "Fake MI300A");
    case HSA_AGENT_INFO_DEVICE:
      return answer(value, agent.handle == kGpu.handle ? HSA_DEVICE_TYPE_GPU : HSA_DEVICE_TYPE_CPU);
    case HSA_AGENT_INFO_FEATURE:
      return answer(value, HSA_AGENT_FEATURE_KERNEL_DISPATCH);
    case HSA_AGENT_INFO_WORKGROUP_MAX_DIM:
      return answer<uint16_t[3]>(value, {1024, 1024, 1024});
    case HSA_AGENT_INFO_GRID_MAX_DIM:
      return answer(value, hsa_dim3_t{~0U, ~0U, ~0U});
    case HSA_AMD_AGENT_INFO_CHIP_ID:
      return answer(value, 0x74A0);
    case HSA_AGENT_INFO_WAVEFRONT_SIZE:
    case HSA_AGENT_INFO_QUEUE_MAX_SIZE:
    case HSA_AGENT_INFO_QUEUES_MAX:
    case HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT:
    case HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU:
      return answer(value, 64);
    default:
      return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  }
}

hsa_status_t hsa_agent_iterate_isas(hsa_agent_t, hsa_status_t (*callback)(hsa_isa_t, void*), void* data) {
  return std::getenv("FAKE_GENERIC_ISA") ? visit<hsa_isa_t>({{0}, {1}}, callback, data) : callback({0}, data);
}

hsa_status_t hsa_isa_get_info_alt(hsa_isa_t isa, hsa_isa_info_t attribute, void* value) {
  const std::string_view name = kIsas[isa.handle];
  if (attribute == HSA_ISA_INFO_NAME_LENGTH) return answer(value, uint32_t(name.size() + 1));
  std::memcpy(value, name.data(), name.size() + 1);
  return HSA_STATUS_SUCCESS;
}

// A pool's handle is its flags.
hsa_status_t hsa_amd_agent_iterate_memory_pools(hsa_agent_t, hsa_status_t (*callback)(hsa_amd_memory_pool_t, void*),
                                                void* data) {
  return visit<hsa_amd_memory_pool_t>(
      {{HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED | HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT},
       {HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED}},
      callback, data);
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool, hsa_amd_memory_pool_info_t attribute,
                                          void* value) {
  if (attribute == HSA_AMD_MEMORY_POOL_INFO_SEGMENT) return answer(value, HSA_AMD_SEGMENT_GLOBAL);
  if (attribute == HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS) return answer(value, uint32_t(pool.handle));
  return HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

hsa_status_t hsa_queue_create(hsa_agent_t, uint32_t, hsa_queue_type32_t, void (*)(hsa_status_t, hsa_queue_t*, void*),
                              void*, uint32_t, uint32_t, hsa_queue_t** queue) {
  static hsa_queue_t only;
  *queue = &only;
  return HSA_STATUS_SUCCESS;
}
}
