#include "benchmarks/timing.hpp"

#include <algorithm>

#include "benchmarks/clock.hpp"
#include "benchmarks/device.hpp"
#include "benchmarks/through_vulkan.hpp"

namespace ferry::bench {
namespace {

constexpr Index kMebibyte = 1 << 20;

std::unique_ptr<Native> native_for(Device device) {
  const Context ctx{device};
  return ctx.has_tuned_kernels() && !device.is_vulkan() ? open_native(ctx.info()) : nullptr;
}

Index portable_calls(const Context& ctx) {
  Index calls = 0;
  for (const KernelUse& kernel : ctx.kernels_run()) calls += kernel.tuned ? 0 : kernel.calls;
  return calls;
}

}  // namespace

Timer::Timer(Device device, Kernels kernels, bool brief)
    : native_(native_for(device)),
      ctx_(device, {.kernels = kernels, .spin_wait = true}),
      kernels_(kernels),
      brief_(brief) {
  // Twice the largest cache that is known here, AMD's 256 MiB, and long enough to hide a launch.
  const bool vulkan = device.is_vulkan();
  const Type filling = vulkan ? Type::bf16 : Type::f32;
  filler_ = Buffer{ctx_, filling, {(brief ? 1 : 512) * kMebibyte / size_of(filling)}};
  sink_ = Buffer{ctx_, Type::f32, {vulkan ? kVulkanSink : 1}};
  fill(ctx_, filler_, 1, 1, 0);
  const Index large = std::min((vulkan ? 2048 : 4096) * kMebibyte, ctx_.free_memory() / 4 / kMebibyte * kMebibyte);
  const Buffer stream{ctx_, filling, {(brief ? kMebibyte : large) / size_of(filling)}};
  fill(ctx_, stream, 2, 1, 0);
  std::vector<double> rates;
  for (int i = 0; i < (brief ? 1 : 7); ++i) {
    rates.push_back(double(stream.bytes()) / wall_seconds([&] { read_all(ctx_, stream, sink_); }));
    for (const Type type : {Type::f64, Type::f32, Type::bf16}) {
      double flops = 0;
      const double seconds = wall_seconds(
          [&] { flops = vulkan ? multiply_on_vulkan(ctx_, type, filler_, sink_) : multiply_adds(ctx_, type, sink_); });
      flops_a_second_[type] = std::max(flops_a_second_[type], flops / seconds);
    }
  }
  bytes_a_second_ = percentile(rates, 0.5);
  double& narrow = flops_a_second_[Type::bf16];
  narrow = std::max({narrow, flops_a_second_[Type::f32], native_ ? native_->matrix_rate() : 0});
}

double Timer::floor(const Case& c) const {
  return std::max(c.bytes / bytes_a_second_, c.flops / flops_a_second(c.type));
}

Measurement Timer::measure_whole(const Case& c) {
  Measurement result{.floor = floor(c), .samples = brief_ ? 1 : 5};
  result.calls = brief_ || result.floor > 5e-3 ? 2 : 16;
  ctx_.set_kernels(kernels_);
  ctx_.set_activations(c.activations);
  Data data{ctx_, kernels_};
  const Work work = c.prepare(data, 1);
  if (!brief_) work.run(2 * result.calls);
  std::vector<double> times;
  for (Index i = 0; i < result.samples; ++i) {
    double few = 0, many = 0;
    const double start = brief_ ? 0 : wall_seconds([&] { few = work.run(result.calls); });
    const double all = wall_seconds([&] { many = work.run(2 * result.calls); });
    times.push_back((all - start) / (many - few));
  }
  result.seconds = percentile(times, 0.5), result.least = percentile(times, 0);
  result.spread = (percentile(times, 0.9) - percentile(times, 0.1)) / result.seconds;
  result.error = work.error();
  return result;
}

Measurement Timer::measure(const Case& c) {
  if (c.whole) return measure_whole(c);
  Measurement result{.floor = floor(c)};
  result.calls = brief_ || result.floor > 2e-3 ? 1 : result.floor > 20e-6 ? 4 : 16;

  // A graph is captured from a context with a stream.
  std::optional<Context> queued;
  if (native_ && !c.portable && kernels_ != Kernels::portable)
    queued.emplace(ctx_.device(), ContextOptions{.kernels = kernels_, .stream = native_->stream()});
  Context& ctx = queued ? *queued : ctx_;
  ctx.set_kernels(c.portable ? Kernels::portable : kernels_);
  ctx.set_activations(c.activations);
  Data data{ctx};
  const Work work = c.prepare(data, 2 * result.calls);
  ctx.reserve_workspace(ctx.workspace_for([&] { work.call(0); }));
  const Index before = portable_calls(ctx);
  work.call(0);
  ctx.synchronize();
  result.tuned = portable_calls(ctx) == before;
  result.in_graph = result.tuned && native_;

  const auto timer_for = [&](Index calls) -> std::function<double()> {
    const auto run = [&work, calls] {
      for (Index set = 0; set < calls; ++set) work.call(set);
    };
    if (result.in_graph) return native_->capture(run);
    if (ctx.device().is_vulkan())
      return [&ctx, run] { return wall_seconds([&] { ctx.set_queued(true), run(), ctx.set_queued(false); }); };
    return [&ctx, run] { return wall_seconds([&] { run(), ctx.synchronize(); }); };
  };
  const auto once = timer_for(result.calls), twice = timer_for(2 * result.calls);
  const double warm_up = once() + twice();
  result.samples = brief_ ? 1 : warm_up > 0.1 ? 3 : 21;
  std::vector<double> short_times, long_times;
  for (Index i = 0; i < result.samples; ++i) {
    read_all(ctx_, filler_, sink_);
    short_times.push_back(once());
    read_all(ctx_, filler_, sink_);
    long_times.push_back(twice());
  }

  // One brief sample is too noisy to take a difference of.
  const double start = brief_ ? 0 : percentile(short_times, 0.5), calls = double(result.calls) * (brief_ ? 2 : 1);
  const auto a_call = [&](double fraction) { return (percentile(long_times, fraction) - start) / calls; };
  result.seconds = a_call(0.5);
  result.least = a_call(0);
  result.spread = (a_call(0.9) - a_call(0.1)) / result.seconds;
  result.error = work.error();
  return result;
}

}  // namespace ferry::bench
