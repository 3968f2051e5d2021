// A HIP program that queues its own kernels and Ferry's on one stream, and waits only at the end. nvcc builds it too.
//
// It fails unless the result is right, and came from the tuned kernel.
#include <ferry/norm.hpp>

#include <cstdio>

#ifdef __CUDACC__
#include <cuda_runtime.h>
#define HIP(name) cuda##name
#else
#include <hip/hip_runtime.h>
#define HIP(name) hip##name
#endif

namespace {

constexpr int kRows = 4096, kWidth = 256;

void check(HIP(Error_t) status) {
  if (status != HIP(Success)) throw std::runtime_error{HIP(GetErrorString)(status)};
}

// Row r is 2^(r % 8) throughout, in bf16, so its norm is the gain, 2.
__global__ void fill(ferry::bf16* x, ferry::bf16* gain, int* wrong) {
  x[blockIdx.x * kWidth + threadIdx.x].bits = (127 + blockIdx.x % 8) << 7;
  if (blockIdx.x == 0) gain[threadIdx.x].bits = 128 << 7, *wrong = 0;
}

__global__ void count_wrong(const ferry::bf16* x, int* wrong) {
  if (x[blockIdx.x * kWidth + threadIdx.x].bits != 128 << 7) atomicAdd(wrong, 1);
}

}  // namespace

int main() try {
  ferry::Context ctx{ferry::Device::gpu(0)};
  check(HIP(SetDevice)(ctx.runtime_number()));
  HIP(Stream_t) stream = nullptr;
  check(HIP(StreamCreateWithFlags)(&stream, HIP(StreamNonBlocking)));
  ctx.set_stream(stream);

  ferry::bf16 *x = nullptr, *gain = nullptr;
  int *counter = nullptr, wrong = -1;
  check(HIP(Malloc)(&x, sizeof *x * kRows * kWidth));
  check(HIP(Malloc)(&gain, sizeof *gain * kWidth));
  check(HIP(Malloc)(&counter, sizeof *counter));

  const ferry::View rows{x, {kRows, kWidth}};
  fill<<<kRows, kWidth, 0, stream>>>(x, gain, counter);
  ferry::rms_norm(ctx, rows, {gain, {kWidth}}, 1e-6, rows);
  count_wrong<<<kRows, kWidth, 0, stream>>>(x, counter);
  check(HIP(MemcpyAsync)(&wrong, counter, sizeof wrong, HIP(MemcpyDeviceToHost), stream));
  check(HIP(StreamSynchronize)(stream));

  std::printf("on the %s, %d entries are wrong\n", ctx.info().name.c_str(), wrong);
  ctx.set_stream(std::nullopt);
  check(HIP(StreamDestroy)(stream));
  for (void* memory : std::initializer_list<void*>{x, gain, counter}) check(HIP(Free)(memory));
  return wrong == 0 && ctx.last_kernel().tuned ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
