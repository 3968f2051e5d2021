// Contexts on AMD GPUs: which HIP device they take, and the order of their calls. No kernel runs, and the memory,
// the probe and the seam are this file's.
#include <ferry/buffer.hpp>

#include <cstdlib>

#include "offload/call.hpp"
#include "offload/gpu.hpp"
#include "offload/omp/probe.hpp"
#include "offload/omp/regions.hpp"
#include "offload/target_runtime.hpp"
#include "tests/rocm/fake_rocm.hpp"
#include "tests/support/catch.hpp"

namespace ferry {

using fake::node;

TargetRuntime::TargetRuntime()
    : device_count([] { return int(node().gpus.size()); }),
      allocate([](std::size_t, int device) -> void* { return &node().gpus.at(device); }),
      release([](void*, int) { node().log.emplace_back("free"); }),
      copy([](void*, const void*, std::size_t, std::size_t, std::size_t, int, int) { return 0; }) {}

// NVIDIA's driver, which is linked but never opened, asks for these.
std::vector<std::string_view> regions::images() { return {}; }
const char* regions::name_of(const void*) { return ""; }
regions::Taker::Taker() : outer_(nullptr) {}
regions::Taker::~Taker() = default;

int probe_wave_width(const TargetRuntime&, int) { return 64; }
bool uses_host_addresses(int) { return false; }

namespace {

using Log = std::vector<std::string>;
using test::Says;

struct Job {
  std::string variant = "anything";
  bool wrong = false;
};

Decline tuned_job(Pass& pass, const Job&) {
  pass.carver.take<std::byte>(100, 1);
  const std::string stream = pass.stream ? static_cast<fake::Stream*>(pass.stream)->name : "null";
  if (pass.launches) node().log.push_back(fmt::format("tuned in {} on {}", stream, node().current));
  return nullptr;
}

void run_job(Context& ctx, const Job& job = {});

FirstUse first_use(const Job& job) {
  return {job.variant, [&](Context& spare) {
            const Buffer memory{spare, Type::f32, {1}};
            run_job(spare);
            spare.synchronize();
            if (job.wrong) fail("it differs");
          }};
}

void run_job(Context& ctx, const Job& job) {
  Call call{ctx, "job"};
  call.run(job, [](const Launch&, const Job&) { node().log.emplace_back("portable"); });
}

// Three GPUs, which HIP numbers in another order. The last two are partitions of one.
struct FakeNode {
  FakeNode() {
    node() = {{{"gfx942", 0, 0xC100}, {"gfx942", 1, 0xAB18}, {"gfx942", 1, 0xAB19}}, {2, 0, 1}};
    for (const char* name : {"HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"}) unsetenv(name);
  }
  static fake::Stream& stream_on(int device) { return node().streams.emplace_back("mine", device); }
  static Log log_of(const std::function<void()>& calls) {
    node().log.clear();
    calls();
    return node().log;
  }
  static Index checks_in(const std::function<void()>& calls) {
    return std::ranges::count_if(log_of(calls), [](const auto& line) { return line.starts_with("tuned in side"); });
  }
};

}  // namespace

std::unique_ptr<Backend> open_backend(Device device, std::optional<void*> stream) {
  return open_openmp_device(device, stream, {{target_named("gfx942"), {Candidate::of<tuned_job>()}}});
}

TEST_CASE_METHOD(FakeNode, "an APU is told from a discrete GPU") {
  node().gpus[1].apu = true;
  CHECK_FALSE(open_backend(Device::gpu(0), {})->is_integrated());
  CHECK(open_backend(Device::gpu(1), {})->is_integrated());
}

TEST_CASE_METHOD(FakeNode, "a tuned kernel runs on the HIP device at the GPU's address, and has finished on return") {
  const auto [gpu, device, address] =
      GENERATE(table<int, int, std::string>({{0, 1, "0000:c1:00.0"}, {1, 2, "0001:ab:03.0"}, {2, 0, "0001:ab:03.1"}}));
  node().current = 2;
  Context ctx{Device::gpu(gpu)};
  CHECK(ctx.info().pci_address == address);
  CHECK(ctx.info().compute_units == 304);
  run_job(ctx);
  CHECK(log_of([&] { run_job(ctx); }) ==
        Log{fmt::format("tuned in null on {}", device), fmt::format("wait for null on {}", device)});
  CHECK(node().current == 2);
}

TEST_CASE_METHOD(FakeNode, "a GPU that is hidden from HIP alone is refused, and auto passes it over") {
  node().hip_shows = {1};
  setenv("HIP_VISIBLE_DEVICES", "1", 1);
  CHECK_THROWS_WITH(Context{Device::gpu(0)}, Says("HIP does not show the GPU at 0000:c1:00.0; it shows 0001:ab:03.0") &&
                                                 Says("HIP_VISIBLE_DEVICES is \"1\"") && Says("ROCR_VISIBLE_DEVICES"));
  CHECK(choose_device("auto").device == Device::gpu(1));
  node().hip_shows = {};
  CHECK_THAT(choose_device("auto").reason, Says("it shows none"));
}

TEST_CASE_METHOD(FakeNode, "a GPU with no tuned kernels needs no HIP") {
  node().gpus[0].architecture = "gfx1151";  // for which this file's backend has none
  node().hip_shows = {};
  Context ctx{Device::gpu(0)};
  CHECK(log_of([&] { run_job(ctx); }) == Log{"portable"});
}

TEST_CASE_METHOD(FakeNode, "partitions that HIP cannot tell apart are refused") {
  node().hides_functions = true;
  CHECK_THROWS_WITH(Context{Device::gpu(1)}, Says("HIP shows 2 devices at 0001:ab:03.0"));
  CHECK_THROWS_WITH(Context{Device::gpu(2)}, Says("HIP does not show the GPU at 0001:ab:03.1"));
}

TEST_CASE_METHOD(FakeNode, "a stream of another GPU is refused") {
  CHECK_THROWS_WITH(Context(Device::gpu(0), {.stream = &stream_on(0)}),
                    Says("the stream belongs to HIP device 0, but this GPU, at 0000:c1:00.0, is HIP device 1"));
  CHECK_NOTHROW(Context(Device::gpu(0), {.stream = nullptr}));
}

TEST_CASE_METHOD(FakeNode, "OpenMP neither runs a kernel nor frees memory before the stream's work is done") {
  Context ctx{Device::gpu(0), {.stream = &stream_on(1)}};
  Buffer buffer{ctx, Type::f32, {1}};
  run_job(ctx);
  CHECK(log_of([&] { run_job(ctx), buffer = {}; }) == Log{"tuned in mine on 1", "wait for the device on 1", "free"});
  ctx.set_kernels(Kernels::portable);
  CHECK(log_of([&] { run_job(ctx); }) == Log{"wait for mine on 1", "portable"});
}

TEST_CASE_METHOD(FakeNode, "a context checks each kernel once, uncounted, and not in a workspace query") {
  Context ctx{Device::gpu(0)}, other{Device::gpu(0)};
  CHECK(log_of([&] { CHECK(ctx.workspace_for([&] { run_job(ctx); }) == 100); }).empty());
  CHECK(checks_in([&] { run_job(ctx), run_job(ctx); }) == 1);
  CHECK(checks_in([&] { run_job(ctx, {"another format"}); }) == 1);
  CHECK(checks_in([&] { run_job(other); }) == 1);
  REQUIRE(ctx.kernels_run().size() == 1);
  CHECK(ctx.last_kernel().calls == 3);
}

TEST_CASE_METHOD(FakeNode, "a first use during a capture leaves the capture whole") {
  fake::Stream& stream = stream_on(1);
  Context ctx{Device::gpu(0), {.stream = &stream}};
  stream.capturing = true;
  CHECK(checks_in([&] { run_job(ctx); }) == 1);
  CHECK(std::ranges::count(node().log, "tuned in mine on 1") == 1);
  CHECK(!stream.spoiled);
  CHECK(node().capture_mode == 0);
  CHECK(node().streams.back().name == "destroyed");
}

TEST_CASE_METHOD(FakeNode, "a kernel that fails its check never runs on the caller's data") {
  Context ctx{Device::gpu(0)};
  for (int attempt = 0; attempt < 2; ++attempt)
    CHECK_THROWS_WITH(run_job(ctx, {"odd weights", true}),
                      Says("job: the tuned kernel for odd weights failed the check on its first use on gfx942: it "
                           "differs. To go on without it, call set_kernels(Kernels::portable)"));
  CHECK(std::ranges::count(node().log, "tuned in null on 1") == 0);
  CHECK(ctx.kernels_run().empty());
  ctx.set_kernels(Kernels::portable);
  CHECK(log_of([&] { run_job(ctx, {"odd weights", true}); }) == Log{"portable"});
}

}  // namespace ferry
