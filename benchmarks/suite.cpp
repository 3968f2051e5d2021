#include "benchmarks/suite.hpp"

#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include "offload/backend.hpp"

namespace ferry::bench {
namespace {

// A case is sampled several times, by kernels that may be far from their floor.
constexpr double kLongestFloor = 0.25;

void report(benchmark::State& state, const Case& c, const Measurement& m) {
  for ([[maybe_unused]] auto once : state) state.SetIterationTime(m.seconds);
  state.SetLabel(c.whole      ? "wall clock"
                 : m.in_graph ? "tuned, graph"
                 : m.tuned    ? "tuned, wall clock"
                              : "portable, wall clock");
  state.counters = {{"GB/s", c.bytes / m.seconds * 1e-9},
                    {"TFLOP/s", c.flops / m.seconds * 1e-12},
                    {"floor_us", m.floor * 1e6},
                    {"floor_share", m.floor / m.seconds},
                    {"min_us", m.least * 1e6},
                    {"spread", m.spread},
                    {"calls", double(m.calls)},
                    {"samples", double(m.samples)},
                    {"error/bound", m.error},
                    {"verified", 1}};
}

void describe(const Timer& timer) {
  const DeviceInfo& info = timer.context().info();
  benchmark::AddCustomContext("ferry_version", std::string{version()});
  benchmark::AddCustomContext("compiler", __VERSION__);
  benchmark::AddCustomContext("device", info.name);
  benchmark::AddCustomContext("architecture", info.architecture);
  benchmark::AddCustomContext("pci_address", info.pci_address);
  benchmark::AddCustomContext("compute_units", std::to_string(info.compute_units));
  benchmark::AddCustomContext("ceiling_GB/s", fmt::format("{:.1f}", timer.bytes_a_second() * 1e-9));
  benchmark::AddCustomContext("ceiling_TFLOP/s", fmt::format("{:.3f}", timer.flops_a_second() * 1e-12));
}

}  // namespace

bool run_suite(Device device, Kernels kernels, bool small, const std::string& routing) {
  std::vector<Case> cases;
  for (const auto add : {add_row_cases, add_linear_cases, add_expert_cases, add_attention_cases, add_indexer_cases,
                         add_pooled_cases, add_fused_cases, add_simulation_cases, add_tensor_cases, add_model_cases})
    add(cases, small ? kSmall : kGlm5);
  if (!device.is_gpu()) add_host_cases(cases, small ? kSmall : kGlm5);
  if (!routing.empty()) cases = replay_cases(routing, small ? kSmall : kGlm5);
  Timer timer{device, kernels, small};
  describe(timer);

  bool sound = true;
  for (const Case& c : cases) {
    const auto run = [&](benchmark::State& state) {
      try {
        if (timer.floor(c) > kLongestFloor)
          return state.SkipWithError("skipped: it would take too long on this device");
        const Measurement m = timer.measure(c);
        if (!(m.error <= 1)) throw Error{fmt::format("wrong output: its error is {:.3g} times the bound", m.error)};
        report(state, c, m);
      } catch (const DoesNotFit& reason) {
        state.SkipWithError(fmt::format("skipped: {}", reason.what()).c_str());
      } catch (const NoKernel& reason) {
        state.SkipWithError(fmt::format("skipped: {}", reason.what()).c_str());
      } catch (const Error& error) {
        state.SkipWithError(error.what());
        sound = false;
      }
    };
    benchmark::RegisterBenchmark(((small ? "small/" : "") + c.name).c_str(), run)
        ->UseManualTime()
        ->Iterations(1)
        ->Unit(benchmark::kMicrosecond);
  }
  return benchmark::RunSpecifiedBenchmarks() > 0 && sound;
}

}  // namespace ferry::bench
