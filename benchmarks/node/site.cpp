#include "benchmarks/node/site.hpp"

#include <fmt/core.h>

#include <set>

#include "benchmarks/clock.hpp"
#include "offload/build_config.hpp"
#include "offload/doctor/probes/probes.hpp"
#include "offload/integers.hpp"

namespace ferry::bench::node {
namespace {

// The largest that is known here, AMD's. The runtimes report only the level above it.
constexpr Index kLargestGpuCache = Index{256} << 20;

// Each processor's largest cache, counted once for all who share it.
Index host_cache_bytes() {
  std::set<std::string> counted;
  Index total = 0;
  for (int cpu = 0; !doctor::real_path(fmt::format("/sys/devices/system/cpu/cpu{}", cpu)).empty(); ++cpu)
    for (int index = 4; index >= 0; --index) {
      const std::string folder = fmt::format("/sys/devices/system/cpu/cpu{}/cache/index{}/", cpu, index);
      const std::string size = doctor::read_file(folder + "size", 64).text;
      if (size.empty()) continue;
      if (counted.insert(doctor::read_file(folder + "shared_cpu_list", 4096).text).second)
        total += Index(doctor::to_number(size.substr(0, size.find('K'))).value_or(0)) << 10;
      break;
    }
  return total > 0 ? total : kLargestGpuCache;
}

}  // namespace

Site::Site(Device device) {
  if (device.is_vulkan()) {
    ctx = std::make_unique<Context>(device, ContextOptions{.spin_wait = true});
    cache_bytes = kLargestGpuCache;
    return;
  }
  const auto open = [&](const std::function<Side*()>& make) {
    Side* side = nullptr;
    Trial first;
    const double seconds = wall_seconds([&] {
      side = make();
      first = ticks(*side);
      first.call();
    });
    sides.push_back({side, seconds, first.fault()});
  };
  open([&] {
    ctx = std::make_unique<Context>(device, ContextOptions{.spin_wait = true});
    return (openmp = open_openmp_side(*ctx)).get();
  });
  if (!device.is_gpu()) open([&] { return (threads = open_thread_side(ctx->info().compute_units)).get(); });
  if (ctx->has_tuned_kernels()) {
    open([&] { return (native = open_native_side(ctx->info())).get(); });
    blas.emplace(*native);
  }
  cache_bytes = kind() == "gpu" ? kLargestGpuCache : host_cache_bytes();
}

std::string Site::kind() const {
  const bool is_processor = ctx->device().is_vulkan() ? ctx->info().architecture == "vulkan-software" : FERRY_STANDIN;
  return !ctx->device().is_gpu() ? "host" : is_processor ? "standin" : "gpu";
}

std::string Site::name() const {
  const Device device = ctx->device();
  return kind() == "standin" && !device.is_vulkan() ? fmt::format("standin:{}", device.number()) : name_of(device);
}

Trial Site::ticks(Side& side) const {
  const Memory counter = openmp->allocate(sizeof(double));
  const auto calls = std::make_shared<double>(0);
  openmp->upload(calls.get(), counter.get(), sizeof(double));
  return {[=, &side] {
            side.tick(static_cast<double*>(counter.get()));
            ++*calls;
          },
          [=, this] {
            double counted = 0;
            openmp->download(counter.get(), &counted, sizeof counted);
            return counted == *calls ? "" : fmt::format("{} kernels were launched and {} ran", *calls, counted);
          }};
}

}  // namespace ferry::bench::node
