#include <ferry/attention.hpp>
#include <ferry/linear.hpp>
#include <ferry/norm.hpp>

#include <future>

#include "offload/driver/host_memory.hpp"
#include "support/files.hpp"
#include "support/paged.hpp"

namespace ferry::test {

TEST_CASE("a GPU that is not there is an error, never the host", "[context]") {
  CHECK_THROWS_WITH(Context{Device::gpu(99)}, Says("GPU 99 is not available: "));
  CHECK_THROWS_WITH(Context{Device::gpu(-1)}, Says("GPU -1 is not available: "));
  CHECK_THROWS_WITH((Context{Device::host(), {.kernels = Kernels::tuned}}), Says("they need a GPU"));
  CHECK_THROWS_WITH((Context{Device::host(), {.stream = nullptr}}), Says("a stream needs a GPU"));
}

TEST_CASE("devices are named as the programs name them", "[context]") {
  CHECK(choose_device("host").device == Device::host());
  CHECK(choose_device("gpu").device == Device::gpu(0));
  for (const Device device : {Device::gpu(12), Device::vulkan(12)})
    CHECK(choose_device(name_of(device)).device == device);
  CHECK(name_of(Device::vulkan(3)) == "vulkan:3");
  for (const char* text : {"", "cuda", "gpu:", "gpu:-1", "gpu:1x", "gpu:99999999999"})
    CHECK_THROWS_WITH(choose_device(text), Says("none of auto, host, gpu:N and vulkan:N"));
  const DeviceChoice choice = choose_device("auto");
  CHECK(choice.device.is_gpu() == choice.reason.empty());
}

TEST_CASE("a buffer outlives its context, and one that cannot be had says how much is free", "[context]") {
  Buffer kept;
  {
    Context ctx = context();
    Buffer first{ctx, Type::f32, {3}};
    const void* address = first.data();
    kept = std::move(first);
    CHECK(kept.data() == address);
    CHECK_THROWS_WITH((Buffer{ctx, Type::e4m3, {Index{1} << 50}}),
                      Says("1125899906842624 bytes") && Says("are needed and") && Says("are free"));
    float host[4] = {};
    CHECK_THROWS_WITH(ctx.upload({host, {4}}, kept), Says("cannot copy f32 [4] to f32 [3]"));
  }
  CHECK(kept.size() == 3);
}

TEST_CASE("an array that is not mapped is an error on a device, and itself on the host", "[context]") {
  Context ctx = context();
  float values[8] = {};
  if (ctx.device().is_gpu()) {
    CHECK_THROWS_WITH(ctx.mapped(View{values, {8}}), Says("is not mapped to GPU"));
  } else {
    CHECK(ctx.mapped(View{values, {8}}).data() == values);
  }
}

TEST_CASE("an operator never grows the workspace, and a query runs nothing", "[context]") {
  Context ctx = context();
  const OnDevice x{ctx, Array{Type::f32, {100, 2}, 1.0}}, out{ctx, Array{Type::f32, {100, 1}}};
  const OnDevice groups{ctx, Array{Type::i32, {100}}}, matrix{ctx, Array{Type::f32, {1, 1, 2}, 1.0}};
  const auto call = [&] { grouped_linear(ctx, x, groups, {matrix}, out); };
  const Index bytes = ctx.workspace_for(call);
  REQUIRE((is_vulkan() ? bytes > 0 : bytes == 1200));
  CHECK((ctx.last_kernel().calls == 0 && out.download().values[0] == 0));

  const Buffer memory{ctx, Type::i32, {bytes / 4}};
  ctx.use_workspace(memory.slice(0, 0, bytes / 4 - 1));
  CHECK_THROWS_WITH(call(), Says("grouped_linear: needs a workspace of " + std::to_string(bytes) +
                                 " bytes, but the context has " + std::to_string(bytes - 4)));
  CHECK_THROWS_WITH(ctx.reserve_workspace(bytes), Says("the workspace that was supplied"));
  ctx.use_workspace(memory);
  call();
  CHECK(out.download().values == std::vector<double>(100, 2));
}

TEST_CASE("the context tells which kernels ran, and a tuned one that declines why", "[context]") {
  Context ctx = context();
  const PagedBatch batch{Type::f32, 8, 4, {{3, 1}}};
  const OnDevice q{ctx, normal(Type::f32, {1, 1, 8}, Seed{1})}, cache{ctx, batch.cache},
      out{ctx, nans(Type::f32, {1, 1, 8})};
  const auto attend = [&] { mla_dense(ctx, q, cache, BatchOnDevice{ctx, batch}, 1, out); };
  attend();
  rms_norm(ctx, out[0], q[0][0], 1, out[0]);
  attend();
  const std::vector<KernelUse> kernels = ctx.kernels_run();
  REQUIRE(kernels.size() == 2);
  CHECK((kernels[0].op == "mla_dense" && kernels[0].tuned == is_vulkan() && kernels[0].calls == 2 &&
         kernels[1].op == "rms_norm"));
  CHECK(ctx.last_kernel().op == "mla_dense");

  if (is_vulkan()) return;
  if (ctx.has_tuned_kernels()) {
    ctx.set_kernels(Kernels::tuned);
    CHECK_THROWS_WITH(attend(), Says("mla_dense: the tuned kernel declines these arguments: q must be bf16"));
  } else {
    CHECK_THROWS_WITH(ctx.set_kernels(Kernels::tuned), Says("tuned kernels were asked for, but"));
  }
}

TEST_CASE("two threads with a context each get the bits that one gets", "[context]") {
  const Array x = normal(Type::f32, {9, 200}, Seed{1}), matrix = normal(Type::f32, {70, 200}, Seed{2});
  const auto product = [&] {
    Context ctx = context();
    const OnDevice in{ctx, x}, w{ctx, matrix}, out{ctx, nans(Type::f32, {9, 70})};
    for (int call = 0; call < 20; ++call) linear(ctx, in, {w}, out);
    return reference::download(ctx, out).values;
  };
  const std::vector<double> alone = product();
  auto first = std::async(std::launch::async, product), second = std::async(std::launch::async, product);
  CHECK(first.get() == alone);
  CHECK(second.get() == alone);
}

TEST_CASE("host memory is the least that the kernel and any control group above allow", "[context]") {
  const TemporaryFolder root;
  root.write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:   8000 kB\n");
  CHECK(available_host_memory(root.path) == 8192000);

  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
  root.write("sys/fs/cgroup/job/memory.max", "5000\n");
  root.write("sys/fs/cgroup/job/memory.current", "3000\n");
  root.write("sys/fs/cgroup/job/memory.stat", "anon 2300\ninactive_file 500\nactive_file 200\n");
  CHECK(available_host_memory(root.path) == 2700);

  root.write("proc/self/cgroup", "4:memory:/slurm\n");
  root.write("sys/fs/cgroup/memory/slurm/memory.limit_in_bytes", "900\n");
  root.write("sys/fs/cgroup/memory/slurm/memory.usage_in_bytes", "1000\n");
  CHECK(available_host_memory(root.path) == 0);
}

}  // namespace ferry::test
