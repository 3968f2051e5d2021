// Written against ROCm's own headers, so that they and not Ferry's copies give each value, layout and signature.
#include "tests/rocm/fake_rocm.hpp"

#ifndef __HIP_PLATFORM_AMD__
#define __HIP_PLATFORM_AMD__  // NOLINT(bugprone-reserved-identifier)
#endif
#include <hip/hip_runtime_api.h>
#include <hsa/hsa_ext_amd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <utility>

ferry::fake::Node& ferry::fake::node() {
  static Node only;
  return only;
}

namespace {

using ferry::fake::node;

ferry::fake::Stream& fake_stream(hipStream_t stream) { return *reinterpret_cast<ferry::fake::Stream*>(stream); }

template <class T>
hsa_status_t answer(void* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
  return HSA_STATUS_SUCCESS;
}

// A wait spoils every capture under way, unless it is for another stream and the thread is in relaxed mode.
hipError_t wait_for(const std::string& what, bool relaxed) {
  node().log.push_back("wait for " + what + " on " + std::to_string(node().current));
  hipError_t status = hipSuccess;
  for (auto& stream : node().streams)
    if (stream.capturing && (!relaxed || stream.name == what)) {
      stream.spoiled = true;
      status = hipErrorStreamCaptureUnsupported;
    }
  return status;
}

}  // namespace

extern "C" {

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void* value) {
  const auto& gpu = node().gpus.at(agent.handle - 1);
  char text[64] = "Fake Instinct";
  switch (int(attribute)) {
    case HSA_AGENT_INFO_NAME:
      std::snprintf(text, sizeof text, "%s", gpu.architecture.c_str());
      return answer(value, text);
    case HSA_AMD_AGENT_INFO_PRODUCT_NAME:
      return answer(value, text);
    case HSA_AGENT_INFO_DEVICE:
      return answer(value, HSA_DEVICE_TYPE_GPU);
    case HSA_AGENT_INFO_WAVEFRONT_SIZE:
      return answer(value, std::uint32_t{64});
    case HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT:
      return answer(value, std::uint32_t{304});
    case HSA_AMD_AGENT_INFO_BDFID:
      return answer(value, gpu.location);
    case 0xA114:  // HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES, from ROCm 6.1. An APU has bit 1.
      return answer(value, std::uint64_t{gpu.apu} << 1);
    case HSA_AMD_AGENT_INFO_DOMAIN:
      return answer(value, gpu.domain);
    default:
      return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  }
}

hsa_status_t hsa_amd_pointer_info(const void* address, hsa_amd_pointer_info_t* info, void* (*)(size_t), uint32_t*,
                                  hsa_agent_t**) {
  hsa_amd_pointer_info_t full{.size = info->size, .type = HSA_EXT_POINTER_TYPE_HSA};
  full.agentOwner.handle = static_cast<const ferry::fake::Gpu*>(address) - node().gpus.data() + 1;
  std::memcpy(info, &full, std::min<std::size_t>(info->size, sizeof full));
  return HSA_STATUS_SUCCESS;
}

const char* hipGetErrorString(hipError_t) { return "a fake error"; }

hipError_t hipGetDeviceCount(int* count) {
  *count = int(node().hip_shows.size());
  return *count ? hipSuccess : hipErrorNoDevice;
}

hipError_t hipDeviceGetPCIBusId(char* text, int size, int device) {
  const auto& gpu = node().gpus.at(node().hip_shows.at(device));
  std::snprintf(text, size, "%04x:%02x:%02x.%01x", gpu.domain, gpu.location / 256, gpu.location % 256 / 8,
                node().hides_functions ? 0 : gpu.location % 8);
  return hipSuccess;
}

hipError_t hipGetDevice(int* device) { return *device = node().current, hipSuccess; }
hipError_t hipSetDevice(int device) { return node().current = device, hipSuccess; }
hipError_t hipStreamGetDevice(hipStream_t stream, hipDevice_t* device) {
  return *device = fake_stream(stream).device, hipSuccess;
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) {
  node().streams.push_back({flags == hipStreamNonBlocking ? "side" : "blocking", node().current});
  *stream = reinterpret_cast<hipStream_t>(&node().streams.back());
  return hipSuccess;
}
hipError_t hipStreamDestroy(hipStream_t stream) { return fake_stream(stream).name = "destroyed", hipSuccess; }

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* status) {
  *status = stream && fake_stream(stream).capturing ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
  return hipSuccess;
}
hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
  *mode = hipStreamCaptureMode(std::exchange(node().capture_mode, *mode));
  return hipSuccess;
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
  return wait_for(stream ? fake_stream(stream).name : "null",
                  stream && node().capture_mode == hipStreamCaptureModeRelaxed);
}
hipError_t hipDeviceSynchronize() { return wait_for("the device", false); }
}
