// A caller that has its own CUDA context, stream and memory. These need an NVIDIA GPU, and say so where there is none.
#include <ferry/moe.hpp>
#include <ferry/norm.hpp>

#include <atomic>
#include <bit>

#include "offload/driver/driver.hpp"
#include "support/device.hpp"

namespace ferry::test {
namespace {

// The caller's side, through the driver, so that no CUDA toolkit is needed to build it.
struct CudaCaller {
  template <class... Arguments>
  void must(const char* name, Arguments... arguments) const {
    CAPTURE(name);
    REQUIRE(cuda.call(name, arguments...) == 0);
  }

  void enter() {
    if (!probe.info().architecture.starts_with("sm_")) SKIP("no NVIDIA GPU");
    int device = 0;
    must("cuDeviceGetByPCIBusId", &device, probe.info().pci_address.c_str());
    must("cuDevicePrimaryCtxRetain", &primary, device);
    must("cuCtxSetCurrent", primary);
  }

  Context probe = context();
  SharedLibrary cuda{{"libcuda.so.1"}, RTLD_NOLOAD};
  void* primary = nullptr;
};

}  // namespace

TEST_CASE_METHOD(CudaCaller, "operators take the vendor's memory, and leave its current context alone", "[stream]") {
  enter();
  std::byte* memory = nullptr;
  must("cuMemAlloc_v2", &memory, std::size_t{4096});
  must("cuCtxSetCurrent", static_cast<void*>(nullptr));
  {
    Context ctx{probe.device()};
    const Array x = normal(Type::f32, {2, 50}, Seed{1});
    const View inside{memory + 12, Type::f32, x.shape}, out{memory + 2048, Type::f32, x.shape};
    reference::upload(ctx, x, inside);
    rms_norm(ctx, inside, inside[0], 1e-6f, out);
    CHECK(worst_ratio(reference::download(ctx, out), reference::rms_norm(x, x[0], 1e-6f)) <= 1);
  }
  void* current = this;
  must("cuCtxGetCurrent", &current);
  CHECK(current == nullptr);
  must("cuCtxSetCurrent", primary);
  must("cuMemFree_v2", memory);
}

TEST_CASE_METHOD(CudaCaller, "on a stream, kernels follow the caller's work, and are captured", "[stream]") {
  enter();
  void* stream = nullptr;
  must("cuStreamCreate", &stream, 1U);
  Context ctx{probe.device(), {.stream = stream}};
  const Index tokens = 4096, hidden = 4096;  // so that a kernel which did not wait would overtake the fills
  const Buffer y{ctx, Type::f32, {tokens, 1, hidden}}, out{ctx, Type::f32, {tokens, hidden}};
  const OnDevice mix{ctx, Array{Type::f32, {tokens, 1}, 3.0}};
  const auto fill = [&](float value) {
    for (int i = 50; i >= 0; --i)
      must("cuMemsetD32Async", y.data(), std::bit_cast<unsigned>(value + float(i)), std::size_t(y.size()), stream);
  };
  const auto last_row_is = [&](double value) {
    return reference::download(ctx, out[tokens - 1]).values == std::vector<double>(hidden, value);
  };

  for (const Kernels kernels : kernel_choices(ctx)) {
    ctx.set_kernels(kernels);
    const bool tuned = kernels == Kernels::tuned;
    fill(tuned ? 2 : 1);
    weighted_sum(ctx, y, mix, {}, out);
    CHECK(last_row_is(tuned ? 6 : 3));

    void *graph = nullptr, *executable = nullptr;
    must("cuStreamBeginCapture_v2", stream, 1);
    weighted_sum(ctx, y, mix, {}, out);
    CHECK_THROWS_WITH(last_row_is(0), Says("download: cannot run while the stream is being captured"));
    must("cuStreamEndCapture", stream, &graph);
    must("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
    fill(5);
    must("cuGraphLaunch", executable, stream);
    CHECK(last_row_is(15));
    must("cuGraphExecDestroy", executable);
    must("cuGraphDestroy", graph);
  }
  must("cuStreamDestroy_v2", stream);
}

TEST_CASE_METHOD(CudaCaller, "a portable kernel is complete on return, unless the context is queued", "[stream]") {
  enter();
  void* stream = nullptr;
  must("cuStreamCreate", &stream, 1U);
  Context ctx{probe.device(), {.kernels = Kernels::portable, .stream = stream}};
  const OnDevice x{ctx, normal(Type::f32, {2, 50}, Seed{1})}, out{ctx, nans(Type::f32, {2, 50})};
  rms_norm(ctx, x, x[0], 1e-6f, out);
  must("cuStreamQuery", stream);

  // The stream is held until the call has returned.
  std::atomic_flag open;
  void (*hold)(void*) = [](void* flag) { static_cast<std::atomic_flag*>(flag)->wait(false); };
  must("cuLaunchHostFunc", stream, hold, static_cast<void*>(&open));
  ctx.set_queued(true);
  rms_norm(ctx, x, x[0], 1e-6f, out);
  CHECK(cuda.call("cuStreamQuery", stream) != 0);
  open.test_and_set(), open.notify_one();
  ctx.synchronize();
  must("cuStreamDestroy_v2", stream);
}

TEST_CASE("queued operators run in order, whatever their kind", "[queue]") {
  Context ctx = context();
  const std::vector<Kernels> choices = kernel_choices(ctx);
  const OnDevice two{ctx, Array{Type::f32, {3, 1}, 2.0}};
  const OnDevice even{ctx, Array{Type::f32, {3, 1, 40}, 1.0}}, odd{ctx, nans(Type::f32, {3, 1, 40})};
  ctx.set_queued(true);
  for (int i = 0; i < 20; ++i) {
    ctx.set_kernels(choices[i / 3 % choices.size()]);
    weighted_sum(ctx, i % 2 ? odd : even, two, {}, (i % 2 ? even : odd).reshape({3, 40}));
  }
  ctx.set_queued(false);
  CHECK(even.download().values == std::vector<double>(120, 0x1p20));
}

}  // namespace ferry::test
